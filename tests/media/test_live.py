import math
import socket
import time
from contextlib import closing
from unittest import mock

import cv2
import numpy as np
import pytest

from insulens.media.live import iterate_newest_frames, parse_live_source
from insulens.system.errors import InsulensError, UnreadableError
from tests.media.factories import write_video
from tests.media.rtsp_server import serve_rtsp

BLACK, WHITE = (np.full((48, 64, 3), value, np.uint8) for value in (0, 255))


def open_events(*addresses):
    return closing(iterate_newest_frames(list(map(parse_live_source, addresses)), 0, 30))


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("RTSP://admin:p@s/s?@camera.local:554/a?token=secret", "rtsp://camera.local:554/a"),
        ("camera:1", "camera:1"),
        ("/dev/video2", "/dev/video2"),
        ("0", None),
        ("rtsp/a.mp4", None),
    ],
)
def test_parse_live_source_omits_credentials_from_name(text, name):
    source = parse_live_source(text)
    assert (source and source.name) == name
    assert "admin" not in repr(source)


def test_slow_consumer_receives_newest_frame():
    with serve_rtsp(BLACK) as server, open_events(server.url) as events:
        first_frame = next(events)[1]
        for image in (BLACK, WHITE):
            server.image, target_count = image, server.frame_count + 25
            while server.frame_count < target_count:
                time.sleep(0.01)
        second_frame = next(events)[1]
    assert first_frame.frame.pixels.max() < 10 < 245 < second_frame.frame.pixels.min()
    assert second_frame.time > first_frame.time


def test_lost_connection_yields_error_then_reconnects():
    with serve_rtsp(BLACK) as server, open_events(server.url) as events:
        next(events)
        server.disconnect_event.set()
        error = next(event for _, event in events if isinstance(event, UnreadableError))
        assert "connection was lost" in str(error)
        assert next(events)[1].frame.pixels.shape == BLACK.shape


def test_several_sources_are_interleaved():
    with (
        serve_rtsp(BLACK) as first,
        serve_rtsp(WHITE) as second,
        open_events(first.url, second.url) as events,
    ):
        levels = {}
        while len(levels) < 2:
            source, event = next(events)
            levels[source.name] = round(event.frame.pixels.mean() / 255)
    assert levels == {first.url: 0, second.url: 1}


def test_refused_connection_raises_without_credentials():
    with socket.socket() as unused_socket:
        unused_socket.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused_socket.getsockname()[1]}"
        with (
            pytest.raises(InsulensError, match=f"^cannot open rtsp://{address}/a: "),
            open_events(f"rtsp://admin:secret@{address}/a") as events,
        ):
            next(events)


@pytest.mark.parametrize(
    ("text", "arguments"), [("camera:1", (1,)), ("/dev/video2", ("/dev/video2", cv2.CAP_V4L2))]
)
def test_camera_is_opened_by_index_or_device_path(tmp_path, text, arguments):
    path, capture_class = str(write_video(tmp_path / "a.avi", [WHITE] * 500)), cv2.VideoCapture
    with mock.patch("cv2.VideoCapture", side_effect=lambda *_: capture_class(path)) as factory:
        events = iterate_newest_frames([parse_live_source(text)], 0, math.inf)
        with closing(events):
            frame = next(event for _, event in events if not isinstance(event, UnreadableError))
    assert frame.frame.pixels.min() > 245
    assert factory.call_args.args == arguments
