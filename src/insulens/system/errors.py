"""User-facing errors. Each message states the cause and the corrective action."""

from collections.abc import Iterator
from contextlib import contextmanager

_MODULES_BY_EXTRA = {
    "train": ("torch", "torchvision", "timm", "safetensors", "onnx", "matplotlib"),
    "serve": ("fastapi", "python_multipart", "starlette", "uvicorn"),
    "ray": ("ray",),
    "openvino": ("openvino",),
}


class InsulensError(Exception):
    """A fatal error. Commands print the message and exit with status 2."""


class UnreadableError(InsulensError):
    """One input file cannot be read. Commands report the file and continue."""


@contextmanager
def translate_import_errors() -> Iterator[None]:
    """Convert a missing optional dependency into an `InsulensError` that names its extra."""
    try:
        yield
    except ModuleNotFoundError as error:
        module_name = (error.name or "").partition(".")[0]
        for extra, module_names in _MODULES_BY_EXTRA.items():
            if module_name in module_names:
                raise InsulensError(
                    f"{module_name} is not installed: install insulens with its '{extra}' extra "
                    f"(in a checkout, pip install '.[{extra}]')"
                ) from error
        raise
