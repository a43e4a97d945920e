"""The interface that runs a network on ONNX Runtime, OpenVINO or torch."""

from typing import NamedTuple, Protocol, Self, runtime_checkable

from insulens.core.boxes import Floats, Image
from insulens.core.model_card import ModelCard


class NetworkOutput(NamedTuple):
    """A network's decoded output for one canvas, with A anchors, before NMS."""

    boxes: Floats
    """A×4 xyxy boxes in canvas pixels."""
    scores: Floats
    """A×classes scores from 0 to 1."""
    features: Floats | None = None
    """A C×h×w feature map that spans the canvas."""


class Backend(Protocol):
    """A thread-safe callable that runs a network on one H×W×3 uint8 RGB canvas."""

    card: ModelCard
    fingerprint: str
    """An identifier that changes whenever the weights change."""
    canvas: tuple[int, int] | None
    """The model's fixed input width and height; None if the input size is dynamic."""
    stretch: bool
    """Whether the model expects the image stretched to the canvas instead of letterboxed."""

    def __call__(self, canvas: Image) -> NetworkOutput: ...


@runtime_checkable
class ThreadedBackend(Backend, Protocol):
    """A backend that parallelizes each call over several CPU threads."""

    def with_thread_count(self, thread_count: int) -> Self:
        """Return a backend for the same model that uses `thread_count` threads for each call."""
        ...


@runtime_checkable
class CascadeBackend(Backend, Protocol):
    """A backend whose model file may contain a second, larger network."""

    refiner: Backend | None
    """Rescores the candidate defects; see `insulens.runtime.refinement`."""
