"""Discovery of photos and videos in the input files and directories."""

import os
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from insulens.media.file_types import classify_file, is_sidecar
from insulens.media.photos import PHOTO_SUFFIXES, RAW_SUFFIXES
from insulens.system.errors import InsulensError
from insulens.system.filesystem import walk_files

_DUPLICATE_SUFFIXES = RAW_SUFFIXES | {".heic", ".heif", ".hif", ".avif"}
"""The formats that a camera can record in addition to a JPEG of the same exposure."""


@dataclass(frozen=True, slots=True)
class InputFile:
    """A photo or video to process."""

    path: Path
    """The absolute path."""
    name: str
    """The POSIX path relative to the common parent directory of all inputs."""

    @property
    def is_video(self) -> bool:
        return classify_file(self.path) == "video"


def find_inputs(paths: Iterable[Path | str]) -> list[InputFile]:
    """List the photos and videos in `paths`, without duplicates and sorted by name.

    Args:
        paths: Files, and directories to search recursively.

    Returns:
        Every file that may be a photo or video. An unsupported format and a directory that cannot
        be listed are included, so that they are reported as unreadable.

    Raises:
        InsulensError: A path does not exist, or there is no photo or video.
    """
    requested_paths = [Path(path) for path in paths]
    for path in requested_paths:
        if not path.exists():
            raise InsulensError(f"{path} does not exist: specify a photo, a video or a directory")
    roots = [Path(os.path.abspath(path)) for path in requested_paths]
    directories = [root for root in roots if root.is_dir()]
    files = [root for root in roots if not root.is_dir() and not is_sidecar(root.name)]
    media_paths = _remove_unsupported_duplicates({*files, *_search_directories(directories)})
    if not media_paths:
        raise InsulensError(
            f"no photos or videos in {', '.join(map(str, requested_paths))}: specify photos "
            "(JPEG, PNG, TIFF, WebP, BMP), videos, or a directory that contains them"
        )
    parents = [*directories, *(file.parent for file in files)]
    is_single_drive = len({parent.anchor for parent in parents}) == 1
    common_parent = os.path.commonpath(parents) if is_single_drive else None
    input_files = [
        InputFile(path, _format_name(path.relative_to(common_parent) if common_parent else path))
        for path in media_paths
    ]
    return sorted(input_files, key=lambda input_file: input_file.name)


def _search_directories(directories: list[Path]) -> list[Path]:
    """Return the media files and the unlistable directories, visiting each directory once."""
    paths: list[Path] = []
    pending_roots = deque(directories)
    visited: set[str] = set()

    def skip_directory(directory: Path) -> bool:
        # Links are deferred, so a directory that is also reachable directly keeps its real name.
        if directory != pending_roots[0] and directory.is_symlink():
            pending_roots.append(directory)
            return True
        real_path = os.path.realpath(directory)
        is_visited = real_path in visited
        visited.add(real_path)
        return is_visited

    def record_error(error: OSError) -> None:
        paths.append(Path(error.filename))

    while pending_roots:
        files = walk_files(pending_roots[0], skip_directory=skip_directory, on_error=record_error)
        paths.extend(filter(_is_media_file, files))
        pending_roots.popleft()
    return paths


def _is_media_file(path: Path) -> bool:
    # A dangling link is reported as a missing photo. A FIFO is excluded because reading it blocks.
    is_file = os.path.isfile(path) or (os.path.islink(path) and not os.path.exists(path))
    return is_file and not is_sidecar(path.name) and classify_file(path) is not None


def _remove_unsupported_duplicates(paths: set[Path]) -> list[Path]:
    """Remove each raw or HEIF photo that has a supported photo with the same directory and stem."""
    photo_stems = {path.with_suffix("") for path in paths if path.suffix.lower() in PHOTO_SUFFIXES}
    return [
        path
        for path in paths
        if path.suffix.lower() not in _DUPLICATE_SUFFIXES or path.with_suffix("") not in photo_stems
    ]


def _format_name(path: Path) -> str:
    """Return `path` in POSIX form, with non-UTF-8 bytes escaped so that it is serializable."""
    return os.fsencode(path.as_posix()).decode(errors="backslashreplace")
