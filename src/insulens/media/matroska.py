"""The video duration and the subtitles of a Matroska or WebM file (RFC 9559).

The header declares only the duration of the longest track, so the blocks are scanned.
"""

import io
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

_EBML_HEADER, _SEGMENT, _CLUSTER, _TRACK_ENTRY = 0x1A45DFA3, 0x18538067, 0x1F43B675, 0xAE
_INFO, _TRACKS, _BLOCK_GROUP = 0x1549A966, 0x1654AE6B, 0xA0
_CONTAINER_IDS = (_SEGMENT, _INFO, _TRACKS, _TRACK_ENTRY, _CLUSTER, _BLOCK_GROUP)
_TIMESTAMP_SCALE, _CLUSTER_TIMESTAMP, _TRACK_NUMBER, _TRACK_TYPE = 0x2AD7B1, 0xE7, 0xD7, 0x83
_BLOCK, _SIMPLE_BLOCK, _BLOCK_DURATION = 0xA1, 0xA3, 0x9B
_INTEGER_IDS = (_TIMESTAMP_SCALE, _CLUSTER_TIMESTAMP, _TRACK_NUMBER, _TRACK_TYPE, _BLOCK_DURATION)
_VIDEO_TRACK, _SUBTITLE_TRACK = 1, 17
_MAX_CUE_BYTES = 2**16


@dataclass(slots=True)
class MatroskaContent:
    """The result of `scan_matroska`."""

    cues: list[tuple[float, float, str]]
    """The start, end and text of each subtitle."""
    last_frame_time: float | None = None
    """In seconds from the first video frame; None if the file is truncated or corrupt."""


def scan_matroska(path: Path) -> MatroskaContent | None:
    """Scan the blocks of `path` without decoding them. Return None if it is not Matroska."""
    with path.open("rb") as file:
        if int.from_bytes(file.read(4)) != _EBML_HEADER:
            return None
        content, frame_times = MatroskaContent([]), []
        values = dict.fromkeys(_INTEGER_IDS, 0) | {_TIMESTAMP_SCALE: 1_000_000}
        track_types: dict[int, int] = {}
        block_type = None
        try:
            for element_id, size in _iterate_elements(file):
                if element_id in _INTEGER_IDS:
                    values[element_id] = int.from_bytes(file.read(min(size, 8)))
                seconds_per_tick = values[_TIMESTAMP_SCALE] / 1e9
                if element_id == _TRACK_ENTRY:
                    values[_TRACK_NUMBER] = values[_TRACK_TYPE] = 0
                elif element_id in (_TRACK_NUMBER, _TRACK_TYPE):
                    track_types[values[_TRACK_NUMBER]] = values[_TRACK_TYPE]
                elif element_id in (_BLOCK, _SIMPLE_BLOCK):
                    track_number, length = _read_variable_integer(file)
                    ticks = int.from_bytes(file.read(3)[:2], signed=True)
                    time = (values[_CLUSTER_TIMESTAMP] + ticks) * seconds_per_tick
                    block_type = track_types.get(track_number)
                    if block_type == _VIDEO_TRACK:
                        frame_times.append(time)
                    elif block_type == _SUBTITLE_TRACK and 0 < size - length - 3 < _MAX_CUE_BYTES:
                        text = file.read(size - length - 3).decode(errors="replace")
                        content.cues.append((time, time, text))
                elif element_id == _BLOCK_DURATION and block_type == _SUBTITLE_TRACK:
                    for start, _, text in content.cues[-1:]:
                        end = start + values[_BLOCK_DURATION] * seconds_per_tick
                        content.cues[-1] = start, end, text
            content.last_frame_time = max(frame_times) - min(frame_times)
        except ValueError:
            pass
    return content


def _iterate_elements(file: BinaryIO) -> Iterator[tuple[int, int]]:
    """Yield the id and size of each element, depth-first, with `file` at the element's data."""
    offset, file_size = 0, file.seek(0, io.SEEK_END)
    while offset < file_size:
        file.seek(offset)
        element_id, id_length = _read_variable_integer(file)
        size, size_length = _read_variable_integer(file)
        element_id |= 1 << 7 * id_length  # An id includes its length marker.
        offset += id_length + size_length
        is_size_unknown = size == (1 << 7 * size_length) - 1
        if offset + size > file_size and not is_size_unknown:
            raise ValueError("the element is truncated")
        yield element_id, size
        offset += 0 if element_id in _CONTAINER_IDS else size


def _read_variable_integer(file: BinaryIO) -> tuple[int, int]:
    """Return the value and the length in bytes of an EBML variable-size integer."""
    first_byte = int.from_bytes(file.read(1))
    if not first_byte:
        raise ValueError("invalid variable-size integer")
    length = 9 - first_byte.bit_length()
    encoded = bytes([first_byte]) + file.read(length - 1)
    return int.from_bytes(encoded) & ((1 << 7 * length) - 1), length
