"""JPEG decoding that tolerates nonconforming encoders but rejects corrupt image data.

libjpeg reports only its first warning, and in non-strict mode it fills missing data with gray. So
a file that causes a warning has its known header errors repaired and must then decode strictly.
"""

import re
from collections.abc import Container, Sequence

import simplejpeg

from insulens.core.boxes import Image

_MARKER_PATTERN = re.compile(rb"\xff([\xc0-\xcf\xda-\xfe])")
_START_OF_IMAGE, _END_OF_IMAGE = b"\xff\xd8", b"\xff\xd9"
_SEQUENTIAL_FRAME_MARKERS, _START_OF_SCAN_MARKER = (0xC0, 0xC1), 0xDA
_JFIF_MARKER, _METADATA_MARKERS = 0xE0, range(0xE1, 0xEE)
_ALL_METADATA_MARKERS = (*range(0xE0, 0xF0), 0xFE)
"""The application segments and the comment."""
_SUPPORTED_SAMPLING_FACTORS = {
    *((luma, (1, 1)) for luma in ((1, 1), (2, 1), (1, 2), (2, 2), (4, 1), (1, 4))),
    *(((2, 2), chroma) for chroma in ((1, 2), (2, 1))),
    *((factors, factors) for factors in ((1, 2), (2, 1), (1, 3), (3, 1))),
}
"""The (luma, chroma) pairs that `getSubsamp` in libjpeg-turbo's turbojpeg.c recognizes."""


def is_subsampling_supported(sampling_factors: Sequence[tuple[int, int]]) -> bool:
    """Return whether `decode_jpeg` supports a JPEG's chroma subsampling.

    Args:
        sampling_factors: The (horizontal, vertical) factors of each component in the frame header.
    """
    if len(sampling_factors) < 3:
        return True
    luma, blue_chroma, red_chroma, *black = sampling_factors
    return (
        (luma, blue_chroma) in _SUPPORTED_SAMPLING_FACTORS
        and blue_chroma == red_chroma
        and black in ([], [luma])
    )


def decode_jpeg(content: bytes, min_width: int) -> Image:
    """Decode the JPEG file `content` to RGB, ignoring its EXIF orientation.

    Args:
        content: The bytes of the file.
        min_width: The decoder may downscale to at least this width. 0 selects full resolution.

    Raises:
        ValueError: The file is truncated or corrupt.
    """
    try:
        return simplejpeg.decode_jpeg(content, min_width=min_width)
    except ValueError:
        repaired = _repair_jpeg(content)
    # Some encoders pad the last scan with zeros, but the scan's last data byte may also be zero.
    try:
        return simplejpeg.decode_jpeg(repaired + _END_OF_IMAGE, min_width=min_width)
    except ValueError:
        return simplejpeg.decode_jpeg(repaired + b"\0" + _END_OF_IMAGE, min_width=min_width)


def extract_image_data(content: bytes) -> bytes:
    """Return the tables and scan data of the JPEG file `content`, without any metadata.

    Raises:
        ValueError: The file has no end-of-image marker.
    """
    return _repair_jpeg(content, _ALL_METADATA_MARKERS)


def _repair_jpeg(content: bytes, removed_markers: Container[int] = _METADATA_MARKERS) -> bytes:
    """Return `content` up to the end of its scan data, without padding and with a valid header.

    Extraneous bytes and metadata segments are removed, and invalid constants are corrected.
    """
    segments, offset, is_sequential = [_START_OF_IMAGE], len(_START_OF_IMAGE), False
    while match := _MARKER_PATTERN.search(content, offset):
        marker = match[1][0]
        offset = match.end() + int.from_bytes(content[match.end() : match.end() + 2])
        segment = content[match.start() : offset]
        is_sequential |= marker in _SEQUENTIAL_FRAME_MARKERS
        if marker == _JFIF_MARKER and segment[4:9] == b"JFIF\0":
            segment = segment[:9] + b"\1" + segment[10:]
        if marker == _START_OF_SCAN_MARKER and is_sequential:
            # Some phones write zeros for the spectral selection, which must be 0 to 63.
            segment = segment[:-3] + bytes([0, 63, 0])
        if marker not in removed_markers:
            segments.append(segment)
        if marker == _START_OF_SCAN_MARKER and (end := content.find(_END_OF_IMAGE, offset)) >= 0:
            return b"".join([*segments, content[offset:end].rstrip(b"\0")])
    raise ValueError("no end-of-image marker")
