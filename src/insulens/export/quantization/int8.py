"""INT8 export. The file is written only if its validation AP is close to the float model's."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
import numpy as np

from insulens.core.boxes import Image
from insulens.core.model_card import ModelCard
from insulens.data.dataset import Dataset, match_classes, rename_classes
from insulens.data.sample import Sample
from insulens.data.splitting.stratified import ensure_validation_split
from insulens.evaluation.metrics.scores import DatasetMetrics, compute_metrics
from insulens.evaluation.predictions import map_samples, predict_samples
from insulens.export.quantization.qdq import quantize_model
from insulens.export.to_onnx import serialize_with_card, write_validated_onnx
from insulens.nn.network import Network
from insulens.runtime.backends.onnx_backend import OnnxBackend
from insulens.runtime.backends.protocol import Backend, NetworkOutput
from insulens.runtime.detector import Detector
from insulens.system.errors import InsulensError
from insulens.system.filesystem import replace_atomically

logger = logging.getLogger(__name__)

MAX_AP_DROP = 0.02
"""The largest accepted decrease in the AP50 of any class."""
_CALIBRATION_IMAGE_COUNT = 64
_MAX_CANVAS_PIXELS_PER_IMAGE = 2_000_000
"""Bounds the memory for an image in `tiles` mode, or one with many insulator strings."""


def write_int8(network: Network, card: ModelCard, dataset: Dataset, path: Path) -> None:
    """Write an INT8 model to `path`, calibrated on `dataset`'s train split and checked on val."""
    dataset = ensure_validation_split(
        rename_classes(dataset, match_classes(dataset.classes, card.classes))
    )
    validation_samples = dataset.get_split("val")
    if not any(len(sample.boxes) for sample in validation_samples):
        raise InsulensError(f"the val split of {dataset.root} has no boxes: label some photos")
    with replace_atomically(path) as temporary_path:
        model, float_backend = write_validated_onnx(network, card, temporary_path)
        float_metrics = _evaluate_backend(float_backend, validation_samples)

        canvases = _collect_canvases(float_backend.with_thread_count(1), dataset.get_split("train"))
        logger.info("Calibrating on %d views of the training photos", len(canvases))
        model = quantize_model(model, canvases)
        temporary_path.write_bytes(serialize_with_card(model, card))
        int8_metrics = _evaluate_backend(OnnxBackend(temporary_path), validation_samples)
        _validate_ap_drop(float_metrics, int8_metrics)
        scores = {"val": msgspec.to_builtins(int8_metrics)}
        card = msgspec.structs.replace(card, name=f"{card.name} (INT8)", scores=scores)
        temporary_path.write_bytes(serialize_with_card(model, card))


def _evaluate_backend(backend: Backend, samples: Sequence[Sample]) -> DatasetMetrics:
    predictions = predict_samples(Detector(backend), samples)
    return compute_metrics(samples, predictions, backend.card.classes)


def _validate_ap_drop(float_metrics: DatasetMetrics, int8_metrics: DatasetMetrics) -> None:
    """Raise `InsulensError` if the AP50 of any class decreases by more than `MAX_AP_DROP`."""
    failures = []
    for name, metrics in float_metrics.classes.items():
        float_ap, int8_ap = metrics.map50, int8_metrics.classes[name].map50
        if float_ap is None or int8_ap is None:
            logger.warning("%s: not checked, because the val split has no box of this class", name)
            continue
        comparison = f"{name}: AP50 {100 * float_ap:.1f} in float, {100 * int8_ap:.1f} in INT8"
        logger.info("%s, on %d val boxes", comparison, metrics.boxes)
        if float_ap - int8_ap > MAX_AP_DROP:
            failures.append(comparison)
    if failures:
        raise InsulensError(
            f"INT8 loses more than {100 * MAX_AP_DROP:.0f} points ({'; '.join(failures)}), so "
            "no file was written: export without --int8"
        )


def _collect_canvases(backend: Backend, samples: Sequence[Sample]) -> list[Image]:
    """Return the network inputs of the card's inference mode for a random subset of `samples`."""

    def record_canvases(sample: Sample) -> list[Image]:
        recorder = _RecordingBackend(backend, backend.card)
        Detector(recorder)(sample.path)
        pixel_count = sum(canvas.size // 3 for canvas in recorder.canvases)
        step = -(-pixel_count // _MAX_CANVAS_PIXELS_PER_IMAGE)
        return recorder.canvases[::step]

    indices = np.random.default_rng(0).permutation(len(samples))[:_CALIBRATION_IMAGE_COUNT]
    results = map_samples(record_canvases, [samples[i] for i in indices], "Collecting views")
    return [canvas for canvases in results for canvas in canvases or ()]


@dataclass
class _RecordingBackend:
    """Forwards each call to `backend`, and appends its input to `canvases`."""

    backend: Backend
    card: ModelCard
    fingerprint: str = ""
    canvas: tuple[int, int] | None = None
    stretch: bool = False
    canvases: list[Image] = field(default_factory=list)

    def __call__(self, canvas: Image) -> NetworkOutput:
        self.canvases.append(canvas)
        return self.backend(canvas)
