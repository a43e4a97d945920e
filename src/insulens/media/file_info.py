"""The metadata and the image data digest of any input file."""

import hashlib
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

from insulens.core.records import Position
from insulens.media.discovery import InputFile
from insulens.media.jpeg import extract_image_data
from insulens.media.metadata import Metadata, read_metadata
from insulens.media.mp4 import iterate_boxes
from insulens.media.photos import open_photo, read_exif_orientation, read_photo
from insulens.media.video import read_video_metadata
from insulens.system.errors import UnreadableError

_DIGEST_LENGTH = 20
_CHUNK_BYTES = 2**20


def read_file_metadata(input_file: InputFile) -> Metadata:
    """Return the metadata of a photo, or the first pose and the start time of a video."""
    return (read_video_metadata if input_file.is_video else read_metadata)(input_file.path)


def sample_positions(input_files: Sequence[InputFile], count: int = 50) -> list[Position]:
    """Return up to `count` camera positions from evenly spaced `input_files`."""
    stride = len(input_files) // count + 1
    strided_files = (file for start in range(stride) for file in input_files[start::stride])
    poses = (read_file_metadata(input_file).pose for input_file in strided_files)
    return [pose.position for pose in islice(filter(None, poses), count)]


def compute_image_digest(input_file: InputFile) -> str:
    """Return a hash that identifies the upright pixels of `input_file` and ignores its metadata.

    A star rating, a geotag or a caption leaves the digest unchanged. A file that cannot be parsed
    is hashed whole.

    Raises:
        OSError: The file cannot be read.
    """
    path = input_file.path
    digest = _hash_media_data(path) if input_file.is_video else _hash_photo(path)
    if digest is None:
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
    return digest[:_DIGEST_LENGTH]


def _hash_photo(path: Path) -> str | None:
    try:
        with open_photo(path) as image:
            if image.format in ("JPEG", "MPO"):
                orientation = read_exif_orientation(image)
                # The decoder treats an invalid orientation as 1.
                digest = hashlib.sha256(b"%d" % (orientation if orientation in range(2, 9) else 1))
                digest.update(extract_image_data(path.read_bytes()))
                return digest.hexdigest()
        pixels = read_photo(path).pixels
    except UnreadableError:
        return None
    digest = hashlib.sha256(repr(pixels.shape).encode())
    digest.update(pixels.data)
    return digest.hexdigest()


def _hash_media_data(path: Path) -> str | None:
    with path.open("rb") as file:
        boxes = [box for box in islice(iterate_boxes(file), 100_000) if box.type == b"mdat"]
        digest = hashlib.sha256()
        for box in boxes:
            file.seek(box.payload_start)
            for offset in range(box.payload_start, box.end, _CHUNK_BYTES):
                digest.update(file.read(min(_CHUNK_BYTES, box.end - offset)))
    return digest.hexdigest() if boxes else None
