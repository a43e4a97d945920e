"""Frame sampling from videos, with timestamps and poses from their telemetry."""

import logging
import math
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path

import cv2
import numpy as np

from insulens.core.boxes import Floats
from insulens.core.view import Frame
from insulens.media.cameras import CameraInfo, identify_lens
from insulens.media.dji_srt import Telemetry, parse_cues, read_telemetry
from insulens.media.frame_skipping import ReindexedFile, build_sparse_index, get_reindexable_track
from insulens.media.matroska import scan_matroska
from insulens.media.metadata import Metadata, parse_filename_time
from insulens.media.mp4 import Movie, read_movie, read_text_samples
from insulens.media.pose import Pose
from insulens.media.stream_containers import is_stream_complete
from insulens.system.errors import UnreadableError

logger = logging.getLogger(__name__)

SAMPLE_INTERVAL_SECONDS = 0.5
"""At a flight speed of 2 to 5 m/s, an insulator string appears in several samples."""
_BINARY_TELEMETRY_CODECS = {b"djmd", b"mett", b"gpmd"}
"""DJI's, Parrot's and GoPro's timed metadata."""
_TIME_TOLERANCE_SECONDS = 0.001
_DURATION_TOLERANCE_SECONDS = 0.25
"""An intact video may be this much shorter than declared."""


@dataclass(frozen=True, slots=True, eq=False)
class VideoFrame:
    """A sampled frame. `time` is in seconds from the start, rounded to milliseconds."""

    frame: Frame
    time: float
    pose: Pose | None
    captured: str | None = None
    """The capture time in ISO 8601."""
    sample_rate: float = 1 / SAMPLE_INTERVAL_SECONDS
    """The samples per second of its video."""


def read_video(
    path: Path, interval_seconds: float = SAMPLE_INTERVAL_SECONDS
) -> Iterator[VideoFrame]:
    """Yield the first frame in each interval of `interval_seconds` of the video at `path`.

    Raises:
        UnreadableError: The video cannot be opened, or is truncated. The decodable frames of a
            truncated video are yielded first.
    """
    movie = read_movie(path)
    with _open_video(path) as capture:
        telemetry, duration = _load_telemetry(path, movie), _read_duration(capture, path, movie)
        frame_rate, is_complete = capture.get(cv2.CAP_PROP_FPS), is_stream_complete(path)
    _log_telemetry_gaps(path, telemetry, movie)
    start_time = _get_start_time(path, telemetry, movie)
    frame_duration = 1 / frame_rate if frame_rate > 0 else 0
    sample_rate = 1 / max(interval_seconds, frame_duration)
    last_interval, decoded_duration = -1.0, 0.0
    with _open_video(path, movie, interval_seconds) as capture:
        # Only the samples are converted to RGB.
        while capture.grab():
            time = _get_frame_time(capture)
            decoded_duration = max(decoded_duration, time + frame_duration)
            if (interval := _get_interval_index(time, interval_seconds)) > last_interval:
                last_interval = interval
                captured = (
                    (start_time + timedelta(seconds=time)).isoformat() if start_time else None
                )
                frame, pose = retrieve_frame(capture), telemetry.get_pose(time)
                yield VideoFrame(frame, time, pose, captured, sample_rate)
    if last_interval < 0:
        raise UnreadableError("the video has no frame that can be decoded")
    if is_complete is False:
        raise UnreadableError(
            f"the file is truncated: it ends after {decoded_duration:.1f} seconds"
        )
    if not is_complete and decoded_duration < duration - _DURATION_TOLERANCE_SECONDS:
        raise UnreadableError(
            f"the video ends after {decoded_duration:.1f} of its {duration:.1f} seconds"
        )


def read_video_metadata(path: Path) -> Metadata:
    """Return the first pose, the start time and the camera of a video, which may be corrupt."""
    movie, size = read_movie(path), (0, 0)
    with suppress(UnreadableError), _open_video(path) as capture:
        size = (
            int(capture.get(cv2.CAP_PROP_FRAME_WIDTH)),
            int(capture.get(cv2.CAP_PROP_FRAME_HEIGHT)),
        )
    telemetry = _load_telemetry(path, movie)
    start_time = _get_start_time(path, telemetry, movie)
    return Metadata(
        next((cue.pose for cue in telemetry.cues if cue.pose), None),
        start_time.isoformat() if start_time else None,
        # Telemetry shows that a drone recorded the video, so its size is a sensor's size.
        CameraInfo(lens=identify_lens(path.stem, size, model="drone" if telemetry.cues else "")),
    )


def read_frame(path: Path, time: float) -> Frame:
    """Return the frame that `read_video` yields for `time`, or raise `UnreadableError`."""
    # Seeking overshoots without a constant frame rate and an index, so retry from earlier times.
    for seek_time in (time - 0.1, time - 5, 0):
        with _open_video(path) as capture:
            if seek_time > 0:
                capture.set(cv2.CAP_PROP_POS_MSEC, seek_time * 1000)
            while capture.grab():
                frame_time = _get_frame_time(capture)
                if frame_time > time + _TIME_TOLERANCE_SECONDS:
                    break
                if frame_time >= time - _TIME_TOLERANCE_SECONDS:
                    return retrieve_frame(capture)
    raise UnreadableError(f"the video has no frame at {time} seconds")


def count_samples(path: Path, interval_seconds: float = SAMPLE_INTERVAL_SECONDS) -> int:
    """Estimate from the header how many frames `read_video` yields; 1 if `path` is unreadable."""
    try:
        with _open_video(path) as capture:
            duration = _read_duration(capture, path, read_movie(path))
            interval_count = math.ceil(duration / interval_seconds - 0.05)
            return max(min(interval_count, _get_frame_count(capture)), 1)
    except UnreadableError:
        return 1


def find_telemetry_file(video_path: Path) -> Path | None:
    """Return the `.SRT` sidecar file of `video_path`, or None if there is none."""
    candidates = (video_path.with_suffix(suffix) for suffix in (".SRT", ".srt", ".Srt"))
    return next((path for path in candidates if path.is_file()), None)


@contextmanager
def _open_video(
    path: Path, movie: Movie | None = None, interval_seconds: float = 0
) -> Iterator[cv2.VideoCapture]:
    """Open `path`. Given its `movie`, omit the frames that the sampling does not need."""
    try:
        file = path.open("rb")
    except OSError as error:
        raise UnreadableError(error.strerror) from error
    with file:
        # OpenCV crashes on a filename that is not UTF-8, and on a file object whose read fails.
        filename = os.path.abspath(path)
        if re.search("[\ud800-\udfff]", filename):
            filename = f"/dev/fd/{file.fileno()}"
        if movie and (index := _build_sampling_index(movie, interval_seconds)):
            stream = ReindexedFile(file, movie, index)
            capture = cv2.VideoCapture(stream, cv2.CAP_FFMPEG, [])  # type: ignore[call-overload]
        else:
            capture = cv2.VideoCapture(filename, cv2.CAP_FFMPEG)
        try:
            if not capture.isOpened():
                raise UnreadableError("not a video, or a truncated recording")
            capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)
            yield capture
        finally:
            capture.release()


def _build_sampling_index(movie: Movie, interval_seconds: float) -> bytes | None:
    if not (track := get_reindexable_track(movie)):
        return None
    times = (track.times[:-1] / track.timescale).round(3)
    _, frame_indices = np.unique(_get_interval_index(times, interval_seconds), return_index=True)
    # The last frame shows that the file is complete.
    return build_sparse_index(movie, track, np.append(frame_indices, len(times) - 1))


def _get_interval_index[Time: (float, Floats)](time: Time, interval_seconds: float) -> Time:
    return (time + _TIME_TOLERANCE_SECONDS) // interval_seconds


def _load_telemetry(video_path: Path, movie: Movie | None) -> Telemetry:
    """Read the sidecar file or, if it has no position, the subtitle track."""
    telemetry = Telemetry([])
    try:
        if path := find_telemetry_file(video_path):
            telemetry = read_telemetry(path)
        if not any(cue.pose for cue in telemetry.cues):
            matroska = None if movie else scan_matroska(video_path)
            cues = read_text_samples(video_path, movie) if movie else matroska and matroska.cues
            telemetry = parse_cues(cues, len(cues)) if cues else telemetry
    except OSError as error:
        logger.warning("%s: cannot read its telemetry: %s", video_path, error.strerror)
    return telemetry


def _log_telemetry_gaps(path: Path, telemetry: Telemetry, movie: Movie | None) -> None:
    if corrupt_count := telemetry.corrupt_cue_count:
        cue_count = corrupt_count + len(telemetry.cues)
        logger.warning(
            "%s: %d of %d cues are corrupt and were skipped", path, corrupt_count, cue_count
        )
    codecs = {track.codec for track in movie.tracks} if movie else set()
    if codecs & _BINARY_TELEMETRY_CODECS and not any(cue.pose for cue in telemetry.cues):
        logger.warning(
            "%s has its position only in the maker's binary format, which is not read: "
            "turn on video subtitles in the drone, and keep the .SRT file beside the video",
            path,
        )


def _get_start_time(path: Path, telemetry: Telemetry, movie: Movie | None) -> datetime | None:
    text = parse_filename_time(path.stem) or (movie.created if movie else None)
    return telemetry.start_time or (datetime.fromisoformat(text) if text else None)


def _get_frame_count(capture: cv2.VideoCapture) -> int:
    return round(capture.get(cv2.CAP_PROP_FRAME_COUNT))


def _read_duration(capture: cv2.VideoCapture, path: Path, movie: Movie | None) -> float:
    """Return the declared duration of the video track, in seconds."""
    frame_rate = capture.get(cv2.CAP_PROP_FPS)
    if frame_rate <= 0:
        return 0
    duration = _get_frame_count(capture) / frame_rate
    if movie:
        # OpenCV's frame count includes the frames that an edit list hides.
        return min(duration, movie.duration or math.inf)
    # In a Matroska file, it is estimated from the longest track.
    matroska = scan_matroska(path)
    if matroska and matroska.last_frame_time is not None:
        return matroska.last_frame_time + 1 / frame_rate
    return duration


def _get_frame_time(capture: cv2.VideoCapture) -> float:
    return round(capture.get(cv2.CAP_PROP_POS_MSEC) / 1000, 3)


def retrieve_frame(capture: cv2.VideoCapture) -> Frame:
    """Convert the frame that `capture` has just grabbed to RGB."""
    is_decoded, pixels = capture.retrieve()
    if not is_decoded:
        raise UnreadableError(f"the frame at {_get_frame_time(capture)} seconds cannot be decoded")
    return Frame.from_pixels(np.asarray(cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB), np.uint8))
