"""Errors and warnings about a dataset, located by file and line."""

from pathlib import Path
from typing import Literal, NamedTuple

DiagnosticKind = Literal["error", "unreadable", "omitted", "unlabelled", "repaired", "note"]
"""In descending severity. An `error` stops every command except `data check`; the next three
kinds exclude a photo or a box. The values appear in the output of `data check --json`."""


class Diagnostic(NamedTuple):
    """A message about `path`. The field names are the keys in `data check --json`."""

    kind: DiagnosticKind
    path: Path
    message: str
    line: int | None = None

    def __str__(self) -> str:
        return f"{self.path}{f':{self.line}' if self.line else ''}: {self.message}"


class AnnotationError(Exception):
    """A label file or one of its entries is invalid. The message has the cause and the fix."""

    def __init__(self, message: str, line: int | None = None) -> None:
        super().__init__(message)
        self.line = line

    def to_diagnostic(self, path: Path, default_line: int | None = None) -> Diagnostic:
        """Return an `error` diagnostic for `path`, at `default_line` if `self.line` is unset."""
        return Diagnostic("error", path, str(self), self.line or default_line)
