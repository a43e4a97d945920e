"""Read the bytes, text and JSON of label files. Every failure raises `AnnotationError`."""

import json
import unicodedata
from pathlib import Path
from typing import Any

import msgspec

from insulens.data.diagnostics import AnnotationError
from insulens.system.filesystem import TextFileError, read_utf8_text


def read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise AnnotationError(f"{error.strerror}: restore the file or its permissions") from None


def read_text(path: Path) -> str:
    try:
        return read_utf8_text(path)
    except TextFileError as error:
        raise AnnotationError(error.reason, error.line) from None


def read_lines(path: Path) -> list[tuple[int, str]]:
    """Return (1-based line number, stripped text) for each non-blank line of `path`."""
    lines = enumerate(read_text(path).splitlines(), 1)
    return [(line_number, line.strip()) for line_number, line in lines if line.strip()]


def normalize_name(name: str) -> str:
    """Apply Unicode NFC normalization to `name` and collapse its whitespace."""
    return " ".join(unicodedata.normalize("NFC", name).split())


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_bytes(path), object_hook=_drop_segmentation)
    except (ValueError, RecursionError) as error:
        cause = getattr(error, "msg", error)
        message = f"invalid JSON ({cause}): export the labels again"
        raise AnnotationError(message, getattr(error, "lineno", None)) from None


def _drop_segmentation(entry: dict[str, Any]) -> dict[str, Any]:
    # Polygons can be most of a COCO file, and need ten times as much memory as Python floats.
    if entry.get("bbox") and "segmentation" in entry:
        entry["segmentation"] = {} if isinstance(entry["segmentation"], dict) else []
    return entry


def convert_value[Value](value: Any, target_type: type[Value], description: str) -> Value:
    """Convert parsed JSON to `target_type`. `description` begins the error message."""
    try:
        return msgspec.convert(value, target_type, strict=False)
    except msgspec.ValidationError as error:
        raise AnnotationError(f"{description} ({error}): export the labels again") from None
