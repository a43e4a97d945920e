"""JPEG encodings of an inspection's photos for the browser."""

import math
from functools import lru_cache
from pathlib import Path

from insulens.core.boxes import Rect
from insulens.core.drawing import resize_long_side
from insulens.core.view import View
from insulens.inspection.aggregation.result import PhotoSummary
from insulens.inspection.review.session import ReviewSession
from insulens.media.drawing import encode_jpeg
from insulens.media.photos import open_photo, read_exif_orientation
from insulens.system.errors import InsulensError, UnreadableError

_MAX_LONG_SIDE = 12_000
"""A larger photo is downscaled, because browsers limit an image to 16,384 pixels a side."""
_THUMBNAIL_LONG_SIDE = 560


def encode_photo(session: ReviewSession, photo: PhotoSummary) -> bytes:
    """Return the upright photo: the file itself, if a browser decodes it identically."""
    path = session.get_source_path(photo.id)
    if photo.time is None and _is_browser_compatible(path):
        return path.read_bytes()
    return encode_jpeg(resize_long_side(session.read_frame(photo.id).pixels, _MAX_LONG_SIDE), 95)


def encode_thumbnail(session: ReviewSession, photo: PhotoSummary, region: Rect | None) -> bytes:
    """Return `region` of the photo, in photo pixels, or all of it, at thumbnail size."""
    if photo.error or not (photo.width and photo.height):
        raise UnreadableError(f"{photo.path}: {photo.error}")
    x1, y1, x2, y2 = region or (0, 0, photo.width, photo.height)
    x1, y1, x2, y2 = max(x1, 0), max(y1, 0), min(x2, photo.width), min(y2, photo.height)
    if not (x2 - x1 >= 1 and y2 - y1 >= 1):
        raise InsulensError(f"the box {region} is empty or outside the photo")
    long_side = max(photo.width, photo.height)
    image_id = session.result.flight.photos[photo.id].observation.image_id
    return _encode_region(session, (photo.id, image_id), long_side, (x1, y1, x2, y2))


@lru_cache(256)
def _encode_region(
    session: ReviewSession, ids: tuple[str, str], long_side: int, region: Rect
) -> bytes:
    """Cached, because a contact sheet is rebuilt after each decision.

    `ids` are the photo's id and its image id, as the id of a removed photo may be used again.
    """
    x1, y1, x2, y2 = region
    scale = min(_THUMBNAIL_LONG_SIDE / max(x2 - x1, y2 - y1), 1)
    # A JPEG decodes several times faster at a reduced size.
    frame = session.read_frame(ids[0], math.ceil(scale * long_side))
    return encode_jpeg(View.fit(region, scale).render_patch(frame), 85)


def _is_browser_compatible(path: Path) -> bool:
    with open_photo(path) as image:
        is_upright_jpeg = image.format in ("JPEG", "MPO") and read_exif_orientation(image) == 1
        return is_upright_jpeg and image.mode == "RGB" and max(image.size) <= _MAX_LONG_SIDE
