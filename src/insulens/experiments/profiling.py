"""The size, complexity and latency of a model on the current machine."""

import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import msgspec
import numpy as np

from insulens.core.model_card import resolve_model_file
from insulens.data.sample import Sample
from insulens.evaluation.reporting.tables import Number
from insulens.experiments.onnx_complexity import compute_onnx_complexity
from insulens.runtime.detector import Detector
from insulens.system.errors import UnreadableError
from insulens.system.parallel import get_cpu_count

PROFILE_COLUMNS = ("parameters (M)", "GFLOPs", "ms a pass", "ms a photo")
_DEFAULT_CANVAS = (640, 640)
_TIMED_PASS_COUNT, _MAX_TIMED_PHOTOS = 7, 10


class ModelProfile(msgspec.Struct, kw_only=True):
    """The complexity and latency of one model."""

    parameter_count: int = msgspec.field(name="parameters")
    gflops: float
    canvas: tuple[int, int]
    """The input width and height to which `gflops` and `pass_ms` apply."""
    pass_ms: float
    """The median latency of one forward pass."""
    photo_ms: float | None
    """The mean latency from a file to its detections; None if no photo is readable."""


def profile_model(detector: Detector, model_path: Path, samples: Sequence[Sample]) -> ModelProfile:
    """Profile `detector`, which was loaded from `model_path`, on a subset of `samples`."""
    canvas = detector.backend.canvas or _DEFAULT_CANVAS
    onnx_path = resolve_model_file(model_path, ".onnx")
    parameter_count, gflops = compute_onnx_complexity(onnx_path, canvas)
    noise = np.random.default_rng(0).integers(0, 256, (canvas[1], canvas[0], 3), np.uint8)
    run_pass = partial(detector.backend, noise)
    run_pass()  # Warm-up.
    pass_latencies = [_measure_milliseconds(run_pass) for _ in range(_TIMED_PASS_COUNT)]
    photo_latencies = []
    for sample in samples[:: max(len(samples) // _MAX_TIMED_PHOTOS, 1)][:_MAX_TIMED_PHOTOS]:
        with suppress(UnreadableError):  # The evaluation reports unreadable photos.
            photo_latencies.append(_measure_milliseconds(partial(detector, sample.path)))
    return ModelProfile(
        parameter_count=parameter_count,
        gflops=gflops,
        canvas=canvas,
        pass_ms=statistics.median(pass_latencies),
        photo_ms=statistics.mean(photo_latencies) if photo_latencies else None,
    )


def build_profile_cells(profile: ModelProfile | None) -> list[Number]:
    """Return the table cells for `PROFILE_COLUMNS`, which are empty if `profile` is None."""
    if profile is None:
        return [Number(None)] * len(PROFILE_COLUMNS)
    return [
        Number(profile.parameter_count / 1e6, 2),
        Number(profile.gflops, 2),
        Number(profile.pass_ms),
        Number(profile.photo_ms),
    ]


def describe_profiles(profiles: Mapping[str, ModelProfile | None], device: str) -> str:
    """Return the table note that states how `profiles`, by model name, were measured."""
    fixed_canvases = "".join(
        f", {profile.canvas[0]}×{profile.canvas[1]} for {name}"
        for name, profile in profiles.items()
        if profile and profile.canvas != _DEFAULT_CANVAS
    )
    width, height = _DEFAULT_CANVAS
    return (
        "Parameters and GFLOPs are counted in the ONNX graph, with BatchNorm folded. "
        f"GFLOPs and the latency per pass are for one canvas of {width}×{height}{fixed_canvases}. "
        "The latency per photo includes decoding and every pass of the model's mode. "
        f"Device: {device}; CPU cores: {get_cpu_count()}."
    )


def _measure_milliseconds(function: Callable[[], object]) -> float:
    start_time = time.perf_counter()
    function()
    return 1000 * (time.perf_counter() - start_time)
