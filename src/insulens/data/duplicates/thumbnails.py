"""4 kB grayscale thumbnails, their descriptors, and the test for identical image content."""

import hashlib
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image as Pillow

from insulens.core.boxes import Rect
from insulens.core.view import Frame
from insulens.media.photos import open_photo, read_exif_orientation, read_photo

THUMBNAIL_SIDE = 64
DESCRIPTOR_SIDE = 16
_DECODE_LONG_SIDE = 160
_MIN_MEAN_CORRELATION = 0.75
"""Duplicates with rain or snow reach 0.8, and different photos of similar scenes about 0.3."""
_MIN_LOCAL_CORRELATION = 0.33
"""Applies to every textured pixel, to distinguish two objects on the same background."""

type GrayImage = NDArray[np.uint8]


class Thumbnail(NamedTuple):
    pixels: GrayImage
    """Square and min-max normalized, so it is invariant to aspect ratio and exposure."""
    digest: bytes
    """A hash of the decoded pixels, which identifies duplicates of a photo without texture."""


def create_thumbnail(source: Path | bytes) -> Thumbnail:
    frame = read_photo(source, _DECODE_LONG_SIDE)
    gray = Pillow.fromarray(cv2.cvtColor(frame.pixels, cv2.COLOR_RGB2GRAY))
    size = THUMBNAIL_SIDE, THUMBNAIL_SIDE
    content_rect = _compute_content_rect(frame, source)
    pixels = np.array(gray.resize(size, Pillow.Resampling.BILINEAR, content_rect, 3))
    cv2.normalize(pixels, pixels, 0, 255, cv2.NORM_MINMAX)
    return Thumbnail(pixels, hashlib.sha256(frame.pixels[::2].tobytes()).digest()[:16])


def _compute_content_rect(frame: Frame, source: Path | bytes) -> Rect:
    """Return `frame.pixels` without the padding from rounding up a JPEG's size at scale n/8."""
    row_count, column_count = frame.pixels.shape[:2]
    scale = round(8 * max(row_count, column_count) / max(frame.width, frame.height)) / 8
    width, height = min(frame.width * scale, column_count), min(frame.height * scale, row_count)
    orientation = 1
    if (width, height) != (column_count, row_count):
        with open_photo(source) as image:
            orientation = read_exif_orientation(image)
    # The padding is stored at the right and the bottom. These orientations mirror those sides.
    left = column_count - width if orientation in (2, 3, 6, 7) else 0
    top = row_count - height if orientation in (3, 4, 7, 8) else 0
    return left, top, left + width, top + height


def build_orientation_permutations(side: int) -> NDArray[np.intp]:
    """Return 8×`side`² pixel indices: one permutation per flip and 90° rotation of a square."""
    square = np.arange(side * side).reshape(side, side)
    return np.array([np.rot90(grid, k).ravel() for grid in (square, square.T) for k in range(4)])


def compute_descriptor(pixels: GrayImage) -> NDArray[np.float32]:
    """Return a unit vector of coarse structure. Local contrast normalization cancels fog."""
    size = (DESCRIPTOR_SIDE + 2,) * 2
    small = cv2.resize(pixels.astype(np.float32), size, interpolation=cv2.INTER_AREA)
    high_pass = (small - _blur_image(small, 1))[1:-1, 1:-1]
    energy = _blur_image(high_pass * high_pass, 2)
    high_pass /= np.sqrt(energy + 0.04 * energy.mean() + 1e-3)
    return np.asarray(high_pass.ravel() / max(cv2.norm(high_pass), 1), np.float32)


def is_same_image(first: GrayImage, second: GrayImage) -> bool:
    """Return whether the detail of either aligned thumbnail is present in the other.

    Snow adds detail and fog removes it, so one direction is sufficient. The correlation is local,
    so it is invariant to smooth changes of brightness and contrast.
    """
    x, y = _extract_detail(first), _extract_detail(second)
    xx, yy = _blur_image(x * x, 2), _blur_image(y * y, 2)
    correlation = _blur_image(x * y, 2) / np.sqrt(xx * yy + 1e-6)
    return any(
        np.vdot(correlation, energy) > _MIN_MEAN_CORRELATION * energy.sum()
        and correlation[energy >= energy.mean()].min(initial=1) > _MIN_LOCAL_CORRELATION
        for energy in (xx, yy)
    )


def _extract_detail(pixels: GrayImage) -> NDArray[np.float32]:
    gray = pixels.astype(np.float32)
    return (_blur_image(gray, 0.6) - _blur_image(gray, 1.5))[2:-2, 2:-2]


def _blur_image(image: cv2.typing.MatLike, sigma: float) -> NDArray[np.float32]:
    """Apply a Gaussian blur. Reflection creates artifacts at the border, which callers crop."""
    blurred = cv2.GaussianBlur(image, (0, 0), sigma, borderType=cv2.BORDER_REFLECT)
    return np.asarray(blurred, np.float32)
