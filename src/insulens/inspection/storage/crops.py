"""The report's crop and overview images. File names identify the pixels, so none becomes stale."""

from collections.abc import Iterable

import cv2
import numpy as np

from insulens.core.boxes import Image, Rect
from insulens.core.view import Frame, View
from insulens.media.drawing import encode_jpeg

CROPS_DIRECTORY_NAME = "crops"
CROP_FILE_PATTERN = "[0-9a-f]" * 20 + "*.jpg"
"""A glob pattern for the names that `get_crop_name` and `get_overview_name` return."""
_CROP_LONG_SIDE = 256
_OVERVIEW_LONG_SIDE = 400
_WINDOW_SCALE = 2.5
"""The side of a crop window, as a multiple of the defect's long side."""
_MIN_WINDOW_SIDE = 96


def get_crop_name(image_id: str, box: Rect) -> str:
    return f"{image_id}-{'-'.join(str(round(value)) for value in box)}.jpg"


def get_overview_name(image_id: str) -> str:
    return f"{image_id}.jpg"


def compute_crop_window(box: Rect, photo_width: int, photo_height: int) -> Rect:
    """Return a square around `box`, shifted and clipped to fit the photo, in photo pixels."""
    x1, y1, x2, y2 = (round(value) for value in box)
    side = max(_WINDOW_SCALE * max(x2 - x1, y2 - y1), _MIN_WINDOW_SIDE)
    width, height = min(side, photo_width), min(side, photo_height)
    left = min(max((x1 + x2 - width) / 2, 0), photo_width - width)
    top = min(max((y1 + y2 - height) / 2, 0), photo_height - height)
    return left, top, left + width, top + height


def render_crops(frame: Frame, image_id: str, boxes: Iterable[Rect]) -> dict[str, bytes]:
    """Return JPEG content by file name: a crop for each of `boxes` and, if any, an overview."""
    files = {}
    for box in boxes:
        x1, y1, x2, y2 = window = compute_crop_window(box, frame.width, frame.height)
        view = View.fit(window, _CROP_LONG_SIDE / max(x2 - x1, y2 - y1))
        files[get_crop_name(image_id, box)] = encode_jpeg(view.render_patch(frame), 85)
    if files:
        overview = render_thumbnail(frame, _OVERVIEW_LONG_SIDE)
        files[get_overview_name(image_id)] = encode_jpeg(overview, 75)
    return files


def render_thumbnail(frame: Frame, long_side: int) -> Image:
    """Resize `frame` to `long_side` pixels, with slight aliasing.

    Unlike `resize_long_side`, this reads only a few source pixels for each output pixel, so its
    time does not depend on the photo's size.
    """
    scale = long_side / max(frame.width, frame.height)
    width, height = max(round(frame.width * scale), 1), max(round(frame.height * scale), 1)
    supersampled = cv2.resize(frame.pixels, (2 * width, 2 * height), interpolation=cv2.INTER_LINEAR)
    thumbnail = cv2.resize(supersampled, (width, height), interpolation=cv2.INTER_AREA)
    return np.asarray(thumbnail, np.uint8)
