"""Live video from RTSP servers and camera devices, reduced to the newest frame of each."""

import logging
import re
import threading
import time
from collections.abc import Generator, Sequence
from dataclasses import dataclass, field
from itertools import chain

import cv2

from insulens.media.video import VideoFrame, retrieve_frame
from insulens.system.errors import InsulensError, UnreadableError

logger = logging.getLogger(__name__)

_TIMEOUT_SECONDS = 5
"""A server that sends nothing for this long counts as disconnected."""
_RECONNECT_DELAYS_SECONDS = (0.2, 0.5, 1, 2)
"""The last delay repeats."""
_POLL_SECONDS = 0.2
"""Bounds each wait, because Windows cannot interrupt a wait with Ctrl+C."""
_MAX_RECORDING_RATE = 10
"""The frames per second of an annotated recording."""
_MAX_DECODER_THREAD_COUNT = 2
"""Each further thread delays the output by one frame."""

type LiveEvent = VideoFrame | UnreadableError


@dataclass(frozen=True, slots=True)
class LiveSource:
    """An RTSP stream or a camera device."""

    name: str
    """The address without its credentials and query, for records and messages."""
    address: str | int = field(repr=False)
    """A URL, a device path or a camera index."""

    @property
    def filename(self) -> str:
        """`name` as a portable file name."""
        return re.sub(r"[^\w.-]+", "_", self.name).strip("_")


def parse_live_source(text: str) -> LiveSource | None:
    """Parse `rtsp://…`, `rtsps://…`, `camera:N` or `/dev/videoN`. Return None for other text."""
    if match := re.fullmatch(r"(rtsps?)://(.*@)?(.*)", text, re.IGNORECASE):
        scheme, credentials, location = match[1].lower(), match[2] or "", match[3]
        return LiveSource(
            f"{scheme}://{location.partition('?')[0]}", f"{scheme}://{credentials}{location}"
        )
    if match := re.fullmatch(r"camera:(\d\d?)", text):
        return LiveSource(text, int(match[1]))
    return LiveSource(text, text) if text.startswith(("/dev/video", "/dev/v4l/")) else None


def iterate_newest_frames(
    sources: Sequence[LiveSource], interval_seconds: float, duration_seconds: float
) -> Generator[tuple[LiveSource, LiveEvent], None, None]:
    """Yield the newest frame of each of `sources` in turn, or the error of a lost connection.

    Args:
        sources: Each is read continuously by a thread, which reconnects until the generator ends.
        interval_seconds: The minimum time between two frames of one source.
        duration_seconds: When to stop; may be infinite.

    Raises:
        InsulensError: A source cannot be opened at the start.
    """
    if len({source.name for source in sources}) < len(sources):
        sources = [
            LiveSource(f"{source.name}#{number}", source.address)
            for number, source in enumerate(sources, 1)
        ]
    has_event, stop_event = threading.Event(), threading.Event()
    sample_rate = 1 / max(interval_seconds, 1 / _MAX_RECORDING_RATE)
    readers: list[_Reader] = []
    try:
        start_time = time.monotonic()
        for source in sources:
            readers.append(_Reader(source, start_time, sample_rate, has_event, stop_event))
        end_time = time.monotonic() + duration_seconds
        while (round_time := time.monotonic()) < end_time:
            if not has_event.wait(_POLL_SECONDS):
                continue
            has_event.clear()
            for reader in readers:
                # An error is taken first, so that the next connection's frames cannot replace it.
                for key in ("error", "frame"):
                    if event := reader.events.pop(key, None):
                        yield reader.source, event
            time.sleep(max(min(round_time + interval_seconds, end_time) - time.monotonic(), 0))
    finally:
        stop_event.set()
        for reader in readers:
            reader.thread.join()


class _Reader:
    """Opens `source`, then keeps its newest frame and its last error in `events`."""

    def __init__(
        self,
        source: LiveSource,
        start_time: float,
        sample_rate: float,
        has_event: threading.Event,
        stop_event: threading.Event,
    ) -> None:
        self.source, self._start_time, self._sample_rate = source, start_time, sample_rate
        self._has_event, self._stop_event = has_event, stop_event
        self.events: dict[str, LiveEvent] = {}
        self._capture = _open_capture(source.address)
        if not self._capture.isOpened():
            raise InsulensError(
                f"cannot open {source.name}: check the address and the credentials, and that the "
                "camera is on and not in use"
            )
        self.thread = threading.Thread(target=self._read_frames, daemon=True)
        self.thread.start()

    def _read_frames(self) -> None:
        failure_count = 0
        while not self._stop_event.is_set():
            try:
                if not self._capture.grab():
                    raise UnreadableError("the connection was lost: reconnecting")
                seconds = round(time.monotonic() - self._start_time, 3)
                frame = retrieve_frame(self._capture)
            except UnreadableError as error:
                self._capture.release()
                if not failure_count:
                    self.events.pop("frame", None)
                    self._publish_event("error", error)
                delay_index = min(failure_count, len(_RECONNECT_DELAYS_SECONDS) - 1)
                failure_count += 1
                if not self._stop_event.wait(_RECONNECT_DELAYS_SECONDS[delay_index]):
                    self._capture = _open_capture(self.source.address)
                continue
            if failure_count:
                logger.info("%s: reconnected", self.source.name)
            failure_count = 0
            self._publish_event("frame", VideoFrame(frame, seconds, None, None, self._sample_rate))
        self._capture.release()

    def _publish_event(self, key: str, event: LiveEvent) -> None:
        self.events[key] = event
        self._has_event.set()


def _open_capture(address: str | int) -> cv2.VideoCapture:
    if isinstance(address, int):
        return cv2.VideoCapture(address)
    if address.startswith("/dev/"):
        return cv2.VideoCapture(address, cv2.CAP_V4L2)
    parameters = {
        cv2.CAP_PROP_OPEN_TIMEOUT_MSEC: _TIMEOUT_SECONDS * 1000,
        cv2.CAP_PROP_READ_TIMEOUT_MSEC: _TIMEOUT_SECONDS * 1000,
        cv2.CAP_PROP_N_THREADS: _MAX_DECODER_THREAD_COUNT,
    }
    return cv2.VideoCapture(address, cv2.CAP_FFMPEG, list(chain(*parameters.items())))
