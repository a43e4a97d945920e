"""A virtual MP4 file that omits the frames which no sampled frame depends on.

OpenCV can neither skip a packet nor seek precisely. But a decoder reads only the samples that the
file's index lists, so it is given the original bytes with another index.
"""

import io
import struct
from typing import BinaryIO

import numpy as np

from insulens.media.mp4 import (
    SAMPLE_TABLE_PATH,
    Integers,
    Movie,
    Track,
    find_payload,
    parse_table,
    split_boxes,
)

_MAX_DECODED_FRACTION = 0.9
"""If more of the frames are required, the original file is as fast."""


class ReindexedFile(io.BufferedIOBase):
    """A read-only view of `file` whose `moov` box is disabled and replaced by `index`."""

    def __init__(self, file: BinaryIO, movie: Movie, index: bytes) -> None:
        self._file, self._index, self._position = file, index, 0
        self._file_size = file.seek(0, io.SEEK_END)
        self._type_offset = movie.box.start + 4

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origins = (0, self._position, self._file_size + len(self._index))
        self._position = max(origins[whence] + offset, 0)
        return self._position

    def read(self, size: int | None = -1) -> bytes:
        start = self._position
        size = self._file_size + len(self._index) if size is None or size < 0 else size
        try:
            self._file.seek(min(start, self._file_size))
            content = self._file.read(max(min(size, self._file_size - start), 0))
        except OSError:
            return b""  # An exception would crash OpenCV. The video is reported as truncated.
        if start - 4 < self._type_offset < start + len(content):
            patched = bytearray(content)
            for offset, byte in enumerate(b"free", self._type_offset - start):
                if 0 <= offset < len(patched):
                    patched[offset] = byte
            content = bytes(patched)
        if (index_offset := start + len(content) - self._file_size) >= 0:
            content += self._index[index_offset : index_offset + size - len(content)]
        self._position += len(content)
        return content


def get_reindexable_track(movie: Movie) -> Track | None:
    """Return the video track if its frames are displayed in decoding order, all from time 0."""
    tracks = [track for track in movie.tracks if track.handler == b"vide"]
    if not tracks or not len(tracks[0].sizes) or tracks[0].keyframes[:1].tolist() != [0]:
        return None
    track = tracks[0]
    tables = dict(split_boxes(find_payload(track.payload, SAMPLE_TABLE_PATH)))
    edits = find_payload(track.payload, b"edts/elst")
    try:
        is_reordered = parse_table(tables.get(b"ctts", b""), 2)[:, 1].any()
        is_edited = edits and (edits[0] or parse_table(edits, 3)[:, 1].tolist() != [0])
    except ValueError:
        return None
    has_one_codec = int.from_bytes(track.description[4:8]) == 1
    # An edit may also hide the last frames, and a fragmented file has more samples elsewhere.
    has_same_duration = abs(track.times[-1] / track.timescale - movie.duration) < 0.1
    is_supported = has_one_codec and has_same_duration and not is_reordered and not is_edited
    return track if is_supported else None


def build_sparse_index(movie: Movie, track: Track, frame_indices: Integers) -> bytes | None:
    """Return a `moov` box with only the samples of `track` that are required for `frame_indices`.

    A frame requires every sample from the preceding keyframe. Timestamps are preserved. Returns
    None if nearly all samples are required.
    """
    keyframes = track.keyframes
    starts = keyframes[np.searchsorted(keyframes, frame_indices, "right") - 1]
    is_required = np.zeros(len(track.sizes), bool)
    for start, frame_index in dict(zip(starts, frame_indices, strict=True)).items():
        is_required[start : frame_index + 1] = True
    if is_required.mean() > _MAX_DECODED_FRACTION:
        return None
    samples = np.flatnonzero(is_required)
    durations = np.diff(track.times[samples], append=track.times[-1])
    sample_table = b"".join(
        [
            _build_box(b"stsd", track.description),
            _build_table(b"stts", np.column_stack([np.ones_like(durations), durations])),
            _build_table(b"stss", np.flatnonzero(np.isin(samples, keyframes)) + 1),
            _build_table(b"stsc", np.ones((1, 3), np.int64)),
            _build_table(b"stsz", track.sizes[samples], header_size=8),
            _build_table(b"co64", track.offsets[samples], ">u8"),
        ]
    )
    payload = _replace_payload(track.payload, SAMPLE_TABLE_PATH.split(b"/"), sample_table)
    return _build_box(b"moov", _build_box(b"mvhd", movie.header) + _build_box(b"trak", payload))


def _replace_payload(payload: bytes, box_path: list[bytes], replacement: bytes) -> bytes:
    if not box_path:
        return replacement
    return b"".join(
        _build_box(
            name, _replace_payload(data, box_path[1:], replacement) if name == box_path[0] else data
        )
        for name, data in split_boxes(payload)
    )


def _build_table(name: bytes, rows: Integers, dtype: str = ">u4", header_size: int = 4) -> bytes:
    row_count = struct.pack(">I", len(rows))
    return _build_box(name, bytes(header_size) + row_count + rows.astype(dtype).tobytes())


def _build_box(name: bytes, payload: bytes) -> bytes:
    return struct.pack(">I4s", len(payload) + 8, name) + payload
