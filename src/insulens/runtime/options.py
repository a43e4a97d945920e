"""The options that select and configure a detector."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True, slots=True)
class DetectorOptions:
    """The values of `--model`, `--mode`, `--device`, `--finder` and `--role`."""

    model: Path | str | None = None
    """An ONNX file or a training output directory; None selects the bundled model."""
    mode: str | None = None
    """One of zoom, whole and tiles; None selects the mode in the model card."""
    device: str = "cpu"
    """One of cpu, openvino, cuda, cuda:N, tensorrt and coreml."""
    finder: Path | str | None = None
    """A second model, which proposes the insulator strings for zoom mode."""
    roles: Mapping[str, str] | None = None
    """Overrides of the card's roles: class name to string, defect or healthy."""
