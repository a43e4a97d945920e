"""Access to the original input files, verified against their stored digests, and to the crops."""

from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

from insulens.core.boxes import Rect
from insulens.core.view import Frame
from insulens.inspection.aggregation.flight import LocatedPhoto
from insulens.inspection.processing.file_identity import compute_file_digest
from insulens.inspection.storage.crops import (
    CROPS_DIRECTORY_NAME,
    get_crop_name,
    get_overview_name,
    render_crops,
)
from insulens.inspection.storage.database import InspectionDatabase
from insulens.media.discovery import InputFile
from insulens.media.file_info import compute_image_digest
from insulens.media.photos import read_photo
from insulens.media.video import read_frame
from insulens.system.errors import UnreadableError


def verify_source_file(photo: LocatedPhoto) -> Path:
    """Return the path of the file that `photo` was read from.

    Raises:
        UnreadableError: The file was unreadable at inspection, or is now missing or modified.
    """
    observation, path = photo.observation, photo.source_path
    if observation.error is not None:
        raise UnreadableError(f"{photo.name}: {observation.error}")
    try:
        stat = path.stat()
        cache_key = (stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
        digest = _compute_digest(path, not observation.data_digest, cache_key)
    except OSError:
        raise UnreadableError(
            f"{path} is gone: connect its card or disk, or run `insulens inspect` on its new path"
        ) from None
    if digest != (observation.data_digest or observation.digest):
        raise UnreadableError(
            f"{path} has changed since the inspection: restore the original, or run "
            "`insulens inspect` on the directory that has it"
        )
    return path


@lru_cache(4096)
def _compute_digest(path: Path, is_format_1: bool, cache_key: tuple[int, ...]) -> str:
    """Hash the file at `path`. `cache_key` only invalidates the cached value."""
    return (
        compute_file_digest(path)
        if is_format_1
        else compute_image_digest(InputFile(path, path.name))
    )


def read_source_frame(photo: LocatedPhoto, long_side: int | None = None) -> Frame:
    """Decode `photo` from its verified file. `long_side` is passed to `read_photo`."""
    path, time = verify_source_file(photo), photo.observation.time
    return read_photo(path, long_side) if time is None else read_frame(path, time)


def list_crop_names(photo: LocatedPhoto, boxes: Iterable[Rect]) -> list[str]:
    """Return the file names of the overview of `photo` and of the crops of `boxes`."""
    image_id = photo.observation.image_id
    return [get_overview_name(image_id), *(get_crop_name(image_id, box) for box in boxes)]


def store_crops(database: InspectionDatabase, photo: LocatedPhoto, boxes: Iterable[Rect]) -> None:
    """Render the crops of `boxes` from the source file, and add them to `database`."""
    database.write_crops(render_crops(read_source_frame(photo), photo.observation.image_id, boxes))


def export_crop(database: InspectionDatabase, name: str) -> Path | None:
    """Write the crop `name` to the crops directory. Return None if `database` lacks it."""
    path = database.output_directory / CROPS_DIRECTORY_NAME / name
    if not (path.is_file() and path.stat().st_size):
        if (content := database.read_crop(name)) is None:
            return None
        path.parent.mkdir(exist_ok=True)
        # Not atomic: a disk sync for each of thousands of crops would be slow.
        try:
            path.write_bytes(content)
        except OSError:
            path.unlink(missing_ok=True)
            raise
    return path
