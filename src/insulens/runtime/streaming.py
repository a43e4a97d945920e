"""Parallel detection over photos and videos, with memory use independent of the input count."""

import math
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from insulens.core.records import PhotoResult, convert_to_records
from insulens.core.view import Frame
from insulens.media.discovery import InputFile
from insulens.media.live import LiveSource, iterate_newest_frames
from insulens.media.metadata import read_pose
from insulens.media.pose import Pose
from insulens.media.video import SAMPLE_INTERVAL_SECONDS, VideoFrame, count_samples, read_video
from insulens.runtime.annotation import AnnotationWriter
from insulens.runtime.detector import Detector
from insulens.system.errors import UnreadableError
from insulens.system.parallel import map_parallel


@dataclass(frozen=True, slots=True, eq=False)
class InputFrame:
    """A photo or a sampled video frame. A photo is decoded by the worker that calls `load`."""

    name: str
    source: Path | bytes
    video_frame: VideoFrame | None = None
    error: str | None = None
    """The message of the read error, if `source` could not be read."""

    @property
    def time(self) -> float | None:
        """Seconds from the start of the video; None for a photo."""
        return self.video_frame.time if self.video_frame else None

    def load(self, read_frame: Callable[[Path | bytes], Frame]) -> tuple[Frame, Pose | None]:
        """Return the frame and the camera pose, decoding a photo with `read_frame`.

        Raises:
            UnreadableError: `error` is set, or the photo cannot be decoded.
        """
        if self.error:
            raise UnreadableError(self.error)
        if self.video_frame:
            return self.video_frame.frame, self.video_frame.pose
        return read_frame(self.source), read_pose(self.source)


def iterate_input_frames(
    inputs: Iterable[InputFile], interval_seconds: float = SAMPLE_INTERVAL_SECONDS
) -> Iterator[InputFrame]:
    """Yield each photo and each sampled video frame of `inputs`.

    The frames of a truncated video are followed by one `InputFrame` that has `error` set.
    """
    for input_file in inputs:
        if not input_file.is_video:
            yield InputFrame(input_file.name, input_file.path)
            continue
        try:
            for video_frame in read_video(input_file.path, interval_seconds):
                yield InputFrame(input_file.name, input_file.path, video_frame)
        except UnreadableError as error:
            yield InputFrame(input_file.name, input_file.path, error=str(error))


def count_input_frames(
    inputs: Iterable[InputFile], interval_seconds: float = SAMPLE_INTERVAL_SECONDS
) -> int:
    """Count the photos and sampled video frames of `inputs` without decoding them."""
    return sum(
        count_samples(input_file.path, interval_seconds) if input_file.is_video else 1
        for input_file in inputs
    )


def stream_results(
    detector: Detector,
    inputs: Iterable[InputFile],
    min_score: float | None = None,
    annotation_directory: Path | None = None,
    interval_seconds: float = SAMPLE_INTERVAL_SECONDS,
) -> Iterator[PhotoResult]:
    """Run `detector` on the frames of `inputs` in a thread pool.

    Args:
        detector: Decodes the photos and runs inference.
        inputs: The photos and videos.
        min_score: The score threshold; None uses the per-class thresholds in the model card.
        annotation_directory: If given, receives a copy of each input with the boxes drawn on it.
        interval_seconds: The time between the sampled frames of a video.

    Returns:
        One result for each frame, in input order. An unreadable frame's result has `error` set.
    """
    detector = detector.with_thread_count(1)
    with AnnotationWriter(annotation_directory) as writer:

        def process_frame(input_frame: InputFrame) -> tuple[PhotoResult, VideoFrame | None]:
            try:
                frame, pose = input_frame.load(detector.read_frame)
                result = _detect_loaded_frame(detector, input_frame, frame, pose, min_score)
                if input_frame.video_frame is None:
                    writer.write_photo(result, frame, input_frame.source)
            except UnreadableError as error:
                return PhotoResult(path=input_frame.name, error=str(error)), None
            return result, input_frame.video_frame if annotation_directory else None

        input_frames = iterate_input_frames(inputs, interval_seconds)
        for result, video_frame in map_parallel(process_frame, input_frames):
            if video_frame:
                if not writer.is_video_open(result.path):
                    writer.close_videos()
                writer.write_video_frame(result, video_frame, result.path)
            yield result


def stream_live_results(
    detector: Detector,
    sources: Sequence[LiveSource],
    min_score: float | None = None,
    annotation_directory: Path | None = None,
    interval_seconds: float = 0,
    duration_seconds: float = math.inf,
) -> Generator[PhotoResult, None, None]:
    """Run `detector` on the newest frame of each of `sources`, until `duration_seconds` elapse.

    The other parameters are as in `stream_results`. Frames that arrive during inference are
    dropped. A lost connection yields one result with `error` set, and is then reopened.
    """
    events = iterate_newest_frames(sources, interval_seconds, duration_seconds)
    with AnnotationWriter(annotation_directory) as writer, closing(events):
        for source, event in events:
            if isinstance(event, UnreadableError):
                yield PhotoResult(path=source.name, error=str(event))
                continue
            result = detect_frame(detector, InputFrame(source.name, b"", event), min_score)
            writer.write_video_frame(result, event, source.filename)
            yield result


def detect_frame(
    detector: Detector, input_frame: InputFrame, min_score: float | None = None
) -> PhotoResult:
    """Load `input_frame`, run `detector` on it and return the result record."""
    frame, pose = input_frame.load(detector.read_frame)
    return _detect_loaded_frame(detector, input_frame, frame, pose, min_score)


def _detect_loaded_frame(
    detector: Detector,
    input_frame: InputFrame,
    frame: Frame,
    pose: Pose | None,
    min_score: float | None,
) -> PhotoResult:
    detections = detector.filter_by_threshold(detector.run_inference(frame).detections, min_score)
    result = PhotoResult(
        path=input_frame.name,
        width=frame.width,
        height=frame.height,
        position=pose.position if pose else None,
        detections=convert_to_records(detections),
    )
    if input_frame.time is not None:
        result.time = input_frame.time
    return result
