"""The `Detector`: a backend combined with an inference mode and score thresholds."""

import copy
import hashlib
import os
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Self, get_args, overload

import msgspec
import numpy as np
from PIL import Image as Pillow

from insulens.core.boxes import Image
from insulens.core.detections import Detections
from insulens.core.model_card import Mode, ModelCard, assign_roles, resolve_model_file
from insulens.core.view import Frame
from insulens.media.photos import convert_pillow_image, read_photo
from insulens.runtime.backends.onnx_backend import OnnxBackend
from insulens.runtime.backends.protocol import Backend, ThreadedBackend
from insulens.runtime.inference_result import InferenceResult
from insulens.runtime.modes import infer_tiles, infer_whole, infer_zoom
from insulens.runtime.options import DetectorOptions
from insulens.system.errors import InsulensError, UnreadableError
from insulens.system.parallel import map_parallel

type Photo = os.PathLike[str] | str | bytes | Pillow.Image | Image


class Detector:
    """A thread-safe callable that detects objects in photos.

    Args:
        backend: Runs the detection network.
        mode: One of zoom, whole and tiles. The default is zoom if `proposal_backend` is given,
            and `backend.card.mode` otherwise.
        proposal_backend: Proposes the insulator strings in zoom mode instead of `backend`.
    """

    def __init__(
        self, backend: Backend, mode: str | None = None, proposal_backend: Backend | None = None
    ) -> None:
        self.backend, self.proposal_backend = backend, proposal_backend
        self.mode = mode or ("zoom" if proposal_backend else self.card.mode)
        if self.mode not in get_args(Mode):
            raise InsulensError(f"{self.mode!r} is not a mode: use zoom, whole or tiles")
        if proposal_backend and self.mode != "zoom":
            raise InsulensError(
                f"--finder requires mode zoom, not {self.mode}: remove --finder or --mode"
            )
        has_string_class = bool(self.card.get_classes_with_role("string"))
        if self.mode == "zoom" and not proposal_backend and not has_string_class:
            raise InsulensError(
                "mode zoom requires insulator strings, and the model has no string class: "
                "pass --finder MODEL, --role CLASS=string, --mode whole or --mode tiles"
            )

    @classmethod
    def load(
        cls,
        path: Path | str | None = None,
        *,
        mode: str | None = None,
        device: str = "cpu",
        finder: Path | str | None = None,
        roles: Mapping[str, str] | None = None,
        thread_count: int | None = None,
    ) -> Self:
        """Load a detector from an ONNX model.

        Args:
            path: An ONNX file or a training output directory; None loads the bundled model.
            mode: One of zoom, whole and tiles; None selects the mode in the model card.
            device: One of cpu, openvino, cuda, cuda:N, tensorrt and coreml.
            finder: A second model, which proposes the insulator strings for zoom mode.
            roles: Overrides of the card's roles: class name to string, defect or healthy.
            thread_count: CPU threads for each call; None uses all available cores.
        """
        return cls.from_options(DetectorOptions(path, mode, device, finder, roles), thread_count)

    @classmethod
    def from_options(cls, options: DetectorOptions, thread_count: int | None = None) -> Self:
        """Load the detector that `options` describes; `thread_count` is as in `load`."""

        def load_backend(path: Path | str | None) -> OnnxBackend:
            return OnnxBackend(resolve_model_file(path, ".onnx"), options.device, thread_count)

        backend = load_backend(options.model)
        if options.roles:
            card = backend.card
            roles = assign_roles(card.classes, {**card.roles, **options.roles})
            is_mode_supported = card.mode != "zoom" or "string" in roles.values()
            backend.card = msgspec.structs.replace(
                card, roles=roles, mode=card.mode if is_mode_supported else "whole"
            )
        return cls(backend, options.mode, load_backend(options.finder) if options.finder else None)

    def with_thread_count(self, thread_count: int) -> Self:
        """Return a detector that uses `thread_count` CPU threads for each call.

        Pass 1 before calling the detector from a pool that already has a worker for each core.
        A new thread count requires a new session, so call this once, outside the loop.
        """
        detector = copy.copy(self)
        if isinstance(self.backend, ThreadedBackend):
            detector.backend = self.backend.with_thread_count(thread_count)
        if isinstance(self.proposal_backend, ThreadedBackend):
            detector.proposal_backend = self.proposal_backend.with_thread_count(thread_count)
        return detector

    @property
    def card(self) -> ModelCard:
        return self.backend.card

    @property
    def fingerprint(self) -> str:
        """The SHA-256 digest of the weights and of each setting that affects the results."""
        proposal_fingerprint = self.proposal_backend and self.proposal_backend.fingerprint
        settings = (self.backend.fingerprint, proposal_fingerprint, self.mode, self.card.roles)
        return hashlib.sha256(msgspec.json.encode(settings, order="sorted")).hexdigest()

    @overload
    def __call__(self, photo: Photo, min_score: float | None = None) -> Detections: ...

    @overload
    def __call__(
        self, photo: list[Photo] | tuple[Photo, ...], min_score: float | None = None
    ) -> list[Detections]: ...

    def __call__(
        self, photo: Photo | list[Photo] | tuple[Photo, ...], min_score: float | None = None
    ) -> Detections | list[Detections]:
        """Detect objects in `photo`.

        Args:
            photo: A file path, a file's content, a PIL image or an H×W×3 uint8 RGB array; or a
                list of them, which is processed on every core.
            min_score: The score threshold; None uses the per-class thresholds in the model card.

        Returns:
            Detections in descending score order, in pixels of the upright, full-size photo; for a
            list, one `Detections` for each element.

        Raises:
            InsulensError: A photo is unreadable, or has an unsupported type.
        """
        if not isinstance(photo, list | tuple):
            return self._detect_photo(photo, min_score, "photo")
        detector = self._single_threaded_detector
        return list(
            map_parallel(
                lambda item: detector._detect_photo(item[1], min_score, f"photo[{item[0]}]"),
                enumerate(photo),
            )
        )

    @cached_property
    def _single_threaded_detector(self) -> Self:
        return self.with_thread_count(1)

    def _detect_photo(self, photo: Photo, min_score: float | None, name: str) -> Detections:
        source = _normalize_photo(photo, name)
        try:
            if isinstance(source, np.ndarray):
                frame = Frame.from_pixels(source)
            else:
                frame = self.read_frame(source)
        except UnreadableError as error:
            raise type(error)(f"{source if isinstance(source, Path) else name}: {error}") from None
        detections = self.filter_by_threshold(self.run_inference(frame).detections, min_score)
        # A file is decoded again on demand, so that a list of results holds no pixels.
        load_image = partial(_load_pixels, source)
        return replace(detections, class_names=self.card.classes, load_image=load_image)

    def read_frame(self, photo: Path | bytes) -> Frame:
        """Decode `photo`, a path or a file's content, at the resolution that the mode requires."""
        if self.mode != "whole":
            return read_photo(photo)
        long_side = max(self.backend.canvas or [self.card.sizes.whole])
        # Stretching enlarges the short side, which is at least half the long side on any camera.
        return read_photo(photo, 2 * long_side if self.backend.stretch else long_side)

    def run_inference(self, frame: Frame) -> InferenceResult:
        """Run the detector's mode on `frame`, without applying the score thresholds."""
        if self.mode == "zoom":
            return infer_zoom(self.backend, frame, self.proposal_backend)
        return (infer_whole if self.mode == "whole" else infer_tiles)(self.backend, frame)

    def filter_by_threshold(
        self, detections: Detections, min_score: float | None = None
    ) -> Detections:
        """Keep the `detections` that reach `min_score`, or their class threshold if it is None."""
        if min_score is not None:
            return detections[detections.scores >= min_score]
        thresholds = [self.card.get_threshold(label) for label in detections.labels.tolist()]
        return detections[detections.scores >= thresholds]


def _normalize_photo(photo: object, name: str) -> Path | bytes | Image:
    """Return `photo` as an absolute path, file content or an RGB array. `name` is for errors."""
    if isinstance(photo, str | os.PathLike):
        return Path(photo).absolute()
    if isinstance(photo, bytes | bytearray | memoryview):
        return bytes(photo)
    if isinstance(photo, Pillow.Image):
        try:
            photo = convert_pillow_image(photo)
        except OSError as error:
            raise UnreadableError(f"{name}: truncated or corrupt ({error})") from None
    if not isinstance(photo, np.ndarray):
        raise InsulensError(
            f"{name} is a {type(photo).__name__}: expected a path, bytes, a PIL image or an array"
        )
    if photo.dtype != np.uint8 or photo.ndim != 3 or photo.shape[2] != 3 or not photo.size:
        raise InsulensError(
            f"{name} has dtype {photo.dtype} and shape {photo.shape}: expected H×W×3 uint8 RGB"
        )
    return photo


def _load_pixels(source: Path | bytes | Image) -> Image:
    return source if isinstance(source, np.ndarray) else read_photo(source).pixels
