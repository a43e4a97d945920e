"""The index of an MP4 or MOV file (ISO/IEC 14496-12): duration, tracks and sample tables."""

import io
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

SAMPLE_TABLE_PATH = b"mdia/minf/stbl"
_EPOCH = datetime(1904, 1, 1, tzinfo=UTC)
_MAX_INDEX_BYTES = 256 * 2**20
_MAX_SAMPLE_COUNT = 10_000_000
_MAX_CUE_BYTES = 2**16 + 2
_PARSE_ERRORS = (struct.error, ValueError, IndexError, ArithmeticError)

type Integers = NDArray[np.int64]


class Box(NamedTuple):
    """The type of a box and its byte offsets."""

    type: bytes
    start: int
    payload_start: int
    end: int


@dataclass(frozen=True, slots=True, eq=False)
class Track:
    """A track with N samples, in decoding order."""

    payload: bytes
    """The content of the `trak` box."""
    handler: bytes
    timescale: int
    """Time units per second."""
    times: Integers
    """N + 1 decoding times; the last is the end of the track."""
    offsets: Integers
    sizes: Integers
    keyframes: Integers
    """The indices of the samples from which decoding can start."""

    @property
    def description(self) -> bytes:
        """The content of the `stsd` box."""
        return find_payload(self.payload, SAMPLE_TABLE_PATH + b"/stsd")

    @property
    def codec(self) -> bytes:
        """The four-character code, such as `avc1`."""
        return self.description[12:16]


@dataclass(frozen=True, slots=True, eq=False)
class Movie:
    """The content of the `moov` box."""

    box: Box
    header: bytes
    """The content of the `mvhd` box."""
    duration: float
    """In seconds."""
    created: str | None
    """In ISO 8601."""
    tracks: list[Track]


def read_movie(path: Path) -> Movie | None:
    """Parse the index of `path`. Return None if it is not an MP4 file or its index is corrupt."""
    try:
        with path.open("rb") as file:
            box = next((box for box in iterate_boxes(file) if box.type == b"moov"), None)
            if box is None or box.end - box.start > _MAX_INDEX_BYTES:
                return None
            file.seek(box.payload_start)
            payload = file.read(box.end - box.payload_start)
        header = find_payload(payload, b"mvhd")
        created, timescale, duration = _parse_time_header(header)
        tracks = [_parse_track(data) for name, data in split_boxes(payload) if name == b"trak"]
        creation_time = _EPOCH + timedelta(seconds=created)
        created_text = creation_time.isoformat() if creation_time.year > 1980 else None
        return Movie(box, header, duration / timescale, created_text, tracks)
    except (OSError, *_PARSE_ERRORS):
        return None


def read_text_samples(path: Path, movie: Movie) -> list[tuple[float, float, str]]:
    """Return the start, end and text of each cue in the subtitle tracks of `movie`."""
    cues = []
    with path.open("rb") as file:
        for track in movie.tracks:
            if track.handler not in (b"sbtl", b"text", b"subt"):
                continue
            times = (track.times / track.timescale).tolist()
            for index, offset in enumerate(track.offsets.tolist()):
                file.seek(max(offset, 0))
                sample = file.read(min(int(track.sizes[index]), _MAX_CUE_BYTES))
                if text := sample[2 : 2 + int.from_bytes(sample[:2])]:
                    cues.append((times[index], times[index + 1], text.decode(errors="replace")))
    return cues


def iterate_boxes(file: BinaryIO) -> Iterator[Box]:
    """Yield the top-level boxes of `file`, until its end or the first invalid header."""
    start, file_size = 0, file.seek(0, io.SEEK_END)
    while start + 8 <= file_size:
        file.seek(start)
        size, box_type, large_size = struct.unpack(">I4sQ", file.read(16).ljust(16, b"\0"))
        # Size 1 selects the 64-bit size, and size 0 extends to the end of the file.
        payload_start = start + (16 if size == 1 else 8)
        end = start + (large_size if size == 1 else size) if size else file_size
        if end < payload_start:
            return
        yield Box(box_type, start, payload_start, min(end, file_size))
        start = end


def split_boxes(payload: bytes) -> list[tuple[bytes, bytes]]:
    """Return the type and content of each box in `payload`."""
    boxes = iterate_boxes(io.BytesIO(payload))
    return [(box.type, payload[box.payload_start : box.end]) for box in boxes]


def find_payload(payload: bytes, box_path: bytes) -> bytes:
    """Return the content of the box at `box_path`, such as `mdia/hdlr`; empty if it is absent."""
    for box_type in box_path.split(b"/"):
        payload = next((data for name, data in split_boxes(payload) if name == box_type), b"")
    return payload


def parse_table(payload: bytes, column_count: int, dtype: str = ">u4") -> Integers:
    """Return the rows of a table box, which has a version, flags and a row count."""
    value_count = int.from_bytes(payload[4:8]) * column_count
    values = np.frombuffer(payload[8:], dtype, value_count)
    return values.astype(np.int64).reshape(-1, column_count)


def _parse_time_header(payload: bytes) -> tuple[int, int, int]:
    """Return the creation time, timescale and duration in an `mvhd` or `mdhd` box."""
    return struct.unpack_from(">4xQ8xIQ" if payload[0] else ">4xI4xII", payload)


def _parse_track(payload: bytes) -> Track:
    tables = dict(split_boxes(find_payload(payload, SAMPLE_TABLE_PATH)))
    handler = find_payload(payload, b"mdia/hdlr")[8:12]
    timescale = _parse_time_header(find_payload(payload, b"mdia/mdhd"))[1]
    if handler not in (
        b"vide",
        b"sbtl",
        b"text",
        b"subt",
    ):  # PCM audio has 48,000 samples a second.
        tables = {}
    size_table = tables.get(b"stsz", bytes(12))
    constant_size, sample_count = struct.unpack_from(">4xII", size_table)
    run_lengths, durations = parse_table(tables.get(b"stts", b""), 2).T
    if sample_count > _MAX_SAMPLE_COUNT or run_lengths.sum() != sample_count or not timescale:
        raise ValueError("inconsistent sample tables")
    if constant_size:
        sizes = np.full(sample_count, constant_size, np.int64)
    else:
        sizes = parse_table(size_table[4:], 1).ravel()
    if b"co64" in tables:
        chunk_offsets = parse_table(tables[b"co64"], 1, ">u8").ravel()
    else:
        chunk_offsets = parse_table(tables.get(b"stco", b""), 1).ravel()
    first_chunks, samples_per_chunk, _ = parse_table(tables.get(b"stsc", b""), 3).T
    chunk_numbers = np.arange(1, len(chunk_offsets) + 1)
    chunk_lengths = samples_per_chunk[np.searchsorted(first_chunks, chunk_numbers, "right") - 1]
    chunk_starts = np.cumsum(chunk_lengths) - chunk_lengths
    sample_chunks = np.searchsorted(chunk_starts, np.arange(sample_count), "right") - 1
    positions = np.cumsum(sizes) - sizes
    offsets = chunk_offsets[sample_chunks] + positions - positions[chunk_starts[sample_chunks]]
    keyframes = np.arange(sample_count)
    if b"stss" in tables:
        keyframes = parse_table(tables[b"stss"], 1).ravel() - 1
    times = np.concatenate([[0], np.cumsum(np.repeat(durations, run_lengths))])
    return Track(payload, handler, timescale, times, offsets, sizes, keyframes)
