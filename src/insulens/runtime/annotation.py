"""The annotated copies of photos and videos that `detect --draw` writes."""

from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from insulens.core.boxes import Image
from insulens.core.drawing import draw_boxes
from insulens.core.records import PhotoResult, convert_from_records
from insulens.core.view import Frame
from insulens.media.drawing import open_video_writer, write_image
from insulens.media.photos import PHOTO_SUFFIXES, read_photo
from insulens.media.video import VideoFrame


class AnnotationWriter:
    """A context manager that writes into `output_directory`; with None, it writes nothing."""

    def __init__(self, output_directory: Path | None) -> None:
        self._output_directory = output_directory
        self._open_videos = ExitStack()
        self._frame_writers: dict[str, Callable[[Image, float], None]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close_videos()  # Also after Ctrl+C, which is how a live recording ends.

    def write_photo(self, result: PhotoResult, frame: Frame, source: Path | bytes) -> None:
        """Write `frame`, decoded from `source`, at full size with the boxes of `result`."""
        if self._output_directory:
            has_suffix = Path(result.path).suffix.lower() in PHOTO_SUFFIXES
            path = _join_path(self._output_directory, result.path + ("" if has_suffix else ".jpg"))
            is_reduced = frame.pixels.shape[1] < frame.width
            pixels = (read_photo(source) if is_reduced else frame).pixels
            write_image(path, draw_boxes(pixels, convert_from_records(result.detections)))

    def write_video_frame(self, result: PhotoResult, video_frame: VideoFrame, name: str) -> None:
        """Append `video_frame`, with the boxes of `result`, to the video `name`."""
        if not self._output_directory:
            return
        if name not in self._frame_writers:
            suffix = "" if name.lower().endswith(".mp4") else ".mp4"
            path = _join_path(self._output_directory, name + suffix)
            writer = open_video_writer(path, video_frame.sample_rate)
            self._frame_writers[name] = self._open_videos.enter_context(writer)
        image = draw_boxes(video_frame.frame.pixels, convert_from_records(result.detections))
        self._frame_writers[name](image, video_frame.time)

    def is_video_open(self, name: str) -> bool:
        return name in self._frame_writers

    def close_videos(self) -> None:
        """Finish the open videos."""
        self._frame_writers.clear()
        self._open_videos.close()


def _join_path(output_directory: Path, name: str) -> Path:
    # Inputs on several drives have absolute names, which must not escape `output_directory`.
    return output_directory / (name.replace(":", "", 1).lstrip("/") if Path(name).anchor else name)
