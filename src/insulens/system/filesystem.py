"""Output directories, atomic writes, directory traversal and UTF-8 text files."""

import os
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from insulens.system.errors import InsulensError

MARKER_FILENAME = ".insulens.json"
"""Identifies a directory as the output of a command."""
PARTIAL_FILE_PREFIX = ".insulens-partial-"
"""Prefix of temporary files and directories, which an interrupted command may leave behind."""
_SYSTEM_DIRECTORY_PREFIXES = (
    ".",
    "$RECYCLE.BIN",
    "System Volume Information",
    "@eaDir",
    "lost+found",
)


class TextFileError(InsulensError):
    """A text file cannot be read or decoded. `reason` is the message without the path."""

    def __init__(self, path: Path, reason: str, line: int | None = None) -> None:
        super().__init__(path, reason, line)
        self.path, self.reason, self.line = path, reason, line

    def __str__(self) -> str:
        location = self.path if self.line is None else f"{self.path}, line {self.line}"
        return f"{location}: {self.reason}"


class _Marker(msgspec.Struct):
    command: str
    format_version: int = 1


def validate_output_directory(output_directory: Path, input_paths: Iterable[Path]) -> None:
    """Raise `InsulensError` if `output_directory` contains or is inside one of `input_paths`.

    Symbolic links are resolved, and both the location and the target of a link count as inputs.
    To allow output inside an input directory, pass the input files instead of the directory.
    """
    resolved_output = output_directory.resolve()
    for input_path in input_paths:
        locations = [Path(os.path.realpath(input_path))]
        if os.path.islink(input_path):
            locations.append(input_path.parent.resolve() / input_path.name)
        for location in locations:
            if location.is_relative_to(resolved_output) or resolved_output.is_relative_to(location):
                raise InsulensError(
                    f"output directory {output_directory} overlaps the input {input_path}: "
                    "inputs are never modified, so use a separate directory"
                )


def prepare_output_directory(directory: Path, command: str) -> None:
    """Create `directory` if necessary and mark it as the output of `command`.

    Raises:
        InsulensError: `directory` is a file, or is not empty and was not created by `command`.
    """
    if directory.exists() and not directory.is_dir():
        raise InsulensError(f"output directory {directory} is a file: use a new or empty directory")
    directory.mkdir(parents=True, exist_ok=True)
    if all(name.startswith((PARTIAL_FILE_PREFIX, ".DS_Store")) for name in os.listdir(directory)):
        write_output_marker(directory, command)
    elif read_output_command(directory) != command:
        raise InsulensError(
            f"output directory {directory} is not empty and was not created by "
            f"`insulens {command}`: use a new or empty directory"
        )


def write_output_marker(directory: Path, command: str) -> None:
    """Mark `directory` as the output of `command`."""
    write_atomically(directory / MARKER_FILENAME, msgspec.json.encode(_Marker(command)))


def read_output_command(directory: Path) -> str | None:
    """Return the command that created `directory`, or None if it has no valid marker file."""
    try:
        return msgspec.json.decode((directory / MARKER_FILENAME).read_bytes(), type=_Marker).command
    except (OSError, msgspec.DecodeError):
        return None


def walk_files(
    root: Path, *, skip_directory: Callable[[Path], bool], on_error: Callable[[OSError], None]
) -> Iterator[Path]:
    """Yield every non-directory entry under `root`, top-down and sorted by name.

    Symbolic links are followed unless they form a cycle. Hidden directories, system directories
    and insulens output directories below `root` are skipped.

    Args:
        root: The directory to traverse.
        skip_directory: Called before each directory is listed, `root` included. If it returns
            True, the directory is skipped.
        on_error: Called with the error of each directory that cannot be listed.
    """
    stack: list[tuple[Path, tuple[str, ...]]] = [(root, ())]
    while stack:
        directory, ancestors = stack.pop()
        real_path = os.path.realpath(directory)
        if real_path in ancestors or skip_directory(directory):
            continue
        try:
            entries = sorted(os.scandir(directory), key=lambda entry: entry.name)
        except OSError as error:
            on_error(error)
            continue
        subdirectories = []
        for entry in entries:
            path = directory / entry.name
            if not _is_directory(entry):
                yield path
            elif not (
                entry.name.startswith(_SYSTEM_DIRECTORY_PREFIXES) or read_output_command(path)
            ):
                subdirectories.append(path)
        stack.extend((path, (*ancestors, real_path)) for path in reversed(subdirectories))


def _is_directory(entry: os.DirEntry[str]) -> bool:
    # `DirEntry.is_dir` needs no system call, but raises on a link that points to itself.
    return os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()


def read_utf8_text(path: Path) -> str:
    """Return the text of `path` without a byte order mark and with universal newlines.

    Raises:
        TextFileError: The file cannot be read or is not valid UTF-8.
    """
    try:
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        reason = "not UTF-8 text: save the file as UTF-8 (in Excel, as 'CSV UTF-8')"
        raise TextFileError(path, reason, error.object.count(b"\n", 0, error.start) + 1) from None
    except OSError as error:
        reason = f"cannot be read ({error.strerror}): check the path and its permissions"
        raise TextFileError(path, reason) from None


@contextmanager
def replace_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path that atomically replaces `path` if the block raises no exception."""
    temporary_path = path.with_name(f"{PARTIAL_FILE_PREFIX}{uuid.uuid4().hex[:8]}{path.suffix}")
    try:
        yield temporary_path
        with temporary_path.open("rb+") as file:
            os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes | str) -> None:
    """Atomically replace `path` with `content`. A string is encoded as UTF-8."""
    with replace_atomically(path) as temporary_path:
        temporary_path.write_bytes(content.encode() if isinstance(content, str) else content)


def write_json(path: Path, value: object) -> None:
    """Atomically write `value`, which msgspec must be able to encode, as indented JSON."""
    write_atomically(path, msgspec.json.format(msgspec.json.encode(value)) + b"\n")
