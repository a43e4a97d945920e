"""Photo decoding to upright RGB pixels, optionally at a reduced resolution."""

import io
import math
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags, ImageOps, UnidentifiedImageError
from PIL import Image as Pillow
from PIL.JpegImagePlugin import JpegImageFile

from insulens.core.boxes import Image
from insulens.core.view import Frame
from insulens.media.jpeg import decode_jpeg, is_subsampling_supported
from insulens.system.errors import UnreadableError

PHOTO_SUFFIXES = frozenset({".jpg", ".jpeg", ".jfif", ".png", ".tif", ".tiff", ".webp", ".bmp"})
"""In lowercase."""
RAW_SUFFIXES = frozenset(
    {".3fr", ".arw", ".cr2", ".cr3", ".crw", ".dng", ".erf", ".fff", ".gpr", ".iiq", ".mef", ".mrw"}
    | {".nef", ".nrw", ".orf", ".pef", ".raf", ".raw", ".rw2", ".rwl", ".sr2", ".srw", ".x3f"}
)
MAX_PIXELS = 250_000_000
_FORMATS = ("JPEG", "PNG", "TIFF", "WEBP", "BMP")
_TOO_LARGE_MESSAGE = f"the photo exceeds {MAX_PIXELS // 10**6} megapixels: split it into tiles"
_RAW_MESSAGE = "a raw photo: export it as JPEG or TIFF"
"""Most raw files are TIFF containers, of which Pillow would decode only the thumbnail."""
_FLIP_CODES = {2: 1, 3: -1, 4: 0, 6: 1, 7: -1, 8: 0}
"""By EXIF orientation, the `cv2.flip` code to apply after any transposition."""
_TRANSPOSED_ORIENTATIONS = (5, 6, 7, 8)
_PARSE_ERRORS = (ValueError, SyntaxError, TypeError, IndexError, struct.error)
"""The exceptions that Pillow raises for malformed data."""

# Aerial survey cameras exceed Pillow's default limit, which cannot be set for a single call.
if Pillow.MAX_IMAGE_PIXELS is not None:
    Pillow.MAX_IMAGE_PIXELS = max(Pillow.MAX_IMAGE_PIXELS, MAX_PIXELS)


class TooLargeError(UnreadableError):
    """The header declares more than `MAX_PIXELS` pixels."""


def read_photo(source: Path | bytes, long_side: int | None = None) -> Frame:
    """Decode a photo and apply its EXIF orientation.

    Args:
        source: The path or the content of the file.
        long_side: If set, a JPEG may be decoded at a reduced resolution whose long side is at
            least this many pixels.

    Returns:
        A frame with uint8 RGB pixels. Its `width` and `height` are always the full resolution.

    Raises:
        UnreadableError: The file is missing, corrupt, too large or in an unsupported format.
    """
    if isinstance(source, Path) and source.suffix.lower() in RAW_SUFFIXES:
        raise UnreadableError(_RAW_MESSAGE)
    with open_photo(source) as image:
        if ExifTags.Base.DNGVersion in read_exif(image) and image.format == "TIFF":
            raise UnreadableError(_RAW_MESSAGE)
        orientation = read_exif_orientation(image)
        width, height = _compute_upright_size(image.size, orientation)
        if isinstance(image, JpegImageFile) and is_subsampling_supported(
            [(horizontal, vertical) for _, horizontal, vertical, _ in image.layer]
        ):
            pixels = decode_jpeg(_read_content(source), _compute_min_width(image.size, long_side))
        elif image.format == "WEBP" and getattr(image, "n_frames", 1) == 1:
            pixels = _decode_webp(_read_content(source))
        else:
            pixels = _decode_with_pillow(image)
    if orientation in _TRANSPOSED_ORIENTATIONS:
        pixels = np.asarray(cv2.transpose(pixels), np.uint8)
    if orientation in _FLIP_CODES:
        pixels = np.asarray(cv2.flip(pixels, _FLIP_CODES[orientation]), np.uint8)
    return Frame(pixels, width, height)


def convert_pillow_image(image: Pillow.Image) -> Image:
    """Return the upright RGB pixels of the PIL `image`, as `read_photo` does for its file."""
    return _decode_with_pillow(ImageOps.exif_transpose(image))


def read_photo_size(source: Path | bytes) -> tuple[int, int]:
    """Return the upright (width, height) of the photo `source`, reading only its header."""
    with open_photo(source) as image:
        return _compute_upright_size(image.size, read_exif_orientation(image))


@contextmanager
def open_photo(source: Path | bytes) -> Iterator[Pillow.Image]:
    """Yield the photo `source` with only its header parsed.

    Raises:
        UnreadableError: An I/O or parse error occurs, here or in the `with` block.
    """
    try:
        with io.BytesIO(source) if isinstance(source, bytes) else source.open("rb") as file:
            if not file.read(1):
                raise UnreadableError("the file is empty")
            image = Pillow.open(file, formats=_FORMATS)
            if image.width * image.height > MAX_PIXELS:
                raise TooLargeError(_TOO_LARGE_MESSAGE)
            yield image
    except Pillow.DecompressionBombError:
        raise TooLargeError(_TOO_LARGE_MESSAGE) from None
    except UnidentifiedImageError:
        raise UnreadableError(
            "not a JPEG, PNG, TIFF, WebP or BMP photo: convert it or, for an archive, extract it"
        ) from None
    except (OSError, EOFError, *_PARSE_ERRORS) as error:
        reason = getattr(error, "strerror", None) or f"truncated or corrupt ({error})"
        raise UnreadableError(reason) from error


def read_exif(image: Pillow.Image) -> Pillow.Exif:
    """Return the EXIF tags in the header of `image`, or no tags if they are corrupt."""
    try:
        # The PNG subclass's method would decode all pixels to find tags stored after them.
        return Pillow.Image.getexif(image)
    except _PARSE_ERRORS:
        return Pillow.Exif()


def read_exif_orientation(image: Pillow.Image) -> int:
    """Return the EXIF orientation to apply to `image`: 1 for a TIFF, which Pillow orients."""
    return 1 if image.format == "TIFF" else read_exif(image).get(ExifTags.Base.Orientation, 1)


def _compute_upright_size(size: tuple[int, int], orientation: int) -> tuple[int, int]:
    return (size[1], size[0]) if orientation in _TRANSPOSED_ORIENTATIONS else size


def _compute_min_width(size: tuple[int, int], long_side: int | None) -> int:
    scale = (long_side or math.inf) / max(size)
    # Decoding at 7/8 scale is slower than at full resolution, which 0 selects.
    return math.ceil(size[0] * scale) if scale <= 0.75 else 0


def _read_content(source: Path | bytes) -> bytes:
    return source if isinstance(source, bytes) else source.read_bytes()


def _decode_webp(content: bytes) -> Image:
    # OpenCV gives the same pixels as Pillow in about 60% of the time.
    flags = cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION
    if (pixels := cv2.imdecode(np.frombuffer(content, np.uint8), flags)) is None:
        raise ValueError("invalid WebP data")
    return np.asarray(pixels, np.uint8)


def _decode_with_pillow(image: Pillow.Image) -> Image:
    if image.mode == "F":
        raise UnreadableError("the file contains floating-point measurements, not a photo")
    if image.mode.startswith("I"):
        # Pillow would clip 16-bit grayscale to 255 instead of scaling it.
        image = Pillow.fromarray((np.asarray(image) >> 8).clip(0, 255).astype(np.uint8))
    return np.array(image if image.mode == "RGB" else image.convert("RGB"))
