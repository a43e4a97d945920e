import os
import struct
from unittest import mock

import cv2
import numpy as np
import pytest

from insulens.core.records import Position
from insulens.media import video
from insulens.media.video import count_samples, read_frame, read_video, read_video_metadata
from insulens.system.errors import UnreadableError
from tests.media.factories import make_image, run_ffmpeg, write_video


def make_indexed_frames(count):
    """Return `count` frames whose red value is 4 times the frame index."""
    return [np.full((48, 64, 3), (4 * index, 0, 0), np.uint8) for index in range(count)]


@pytest.mark.parametrize(
    ("frame_rate", "indices"), [(10, range(0, 60, 5)), (29.97, [0, 15, 30, 45]), (1, range(60))]
)
def test_read_video_samples_two_frames_per_second(tmp_path, frame_rate, indices):
    path = write_video(tmp_path / "a.MP4", make_indexed_frames(60), frame_rate)
    samples = list(read_video(path))
    assert [sample.time for sample in samples] == [
        round(index / frame_rate, 3) for index in indices
    ]
    assert [sample.frame.pixels[..., 0].mean() / 4 for sample in samples] == pytest.approx(
        indices, abs=1
    )
    assert count_samples(path) == len(samples)
    for sample in samples[::-3]:
        assert (read_frame(path, sample.time).pixels == sample.frame.pixels).all()


@pytest.mark.parametrize("stem", ["Линия 5 %03d [a]", os.fsdecode(b"caf\xe9")])
def test_read_video_reads_poses_from_sidecar(tmp_path, caplog, stem):
    path = write_video(tmp_path / "a.mp4", make_indexed_frames(15)).rename(tmp_path / f"{stem}.mp4")
    assert [sample.pose for sample in read_video(path)] == [None] * 3
    path.with_suffix(".SRT").write_text(
        "1\n00:00:00,000 --> 00:00:01,000\nGPS(8.1,47,16)\n\n"
        "2\n00:00:01,000 --> 00:00:02,000\nGPS(8.2,47,16)\n\n3\n00:00:0"
    )
    assert [sample.pose.position.longitude for sample in read_video(path)] == [8.1, 8.1, 8.2]
    assert "1 of 3 cues are corrupt" in caplog.text


def test_read_video_truncated_yields_frames_then_raises(tmp_path):
    path = write_video(tmp_path / "a.avi", [make_image(seed=seed) for seed in range(60)])
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    times = []
    with pytest.raises(UnreadableError, match=r"ends after 2\.\d of its 6\.0 seconds"):
        times.extend(sample.time for sample in read_video(path))
    assert times[:4] == [0, 0.5, 1, 1.5]
    with pytest.raises(UnreadableError, match="no frame at"):
        read_frame(path, 5.5)


def test_read_video_non_video_raises(tmp_path):
    path = write_video(tmp_path / "a.mp4", make_indexed_frames(30))
    for content in (path.read_bytes()[:600], b"some text", b""):
        path.write_bytes(content)
        with pytest.raises(UnreadableError, match="not a video"):
            list(read_video(path))
        assert count_samples(path) == 1


def test_read_video_applies_rotation(tmp_path):
    path = write_video(tmp_path / "a.mp4", [make_image()] * 2)
    content = path.read_bytes()
    matrix_offset = content.index(b"tkhd") + 44
    rotation = struct.pack(">5i", 0, 1 << 16, 0, -1 << 16, 0)
    path.write_bytes(content[:matrix_offset] + rotation + content[matrix_offset + len(rotation) :])
    [sample] = read_video(path)
    assert np.abs(sample.frame.pixels.astype(int) - np.rot90(make_image(), -1)).mean() < 12


def test_read_video_distinguishes_trimmed_from_truncated_h264(tmp_path):
    pattern = ("-f", "lavfi", "-i", "testsrc2=s=160x96:r=30:d=4")
    source_path = run_ffmpeg(
        tmp_path / "a.mp4", *pattern, "-c:v", "libx264", "-movflags", "+faststart"
    )
    for path, count in (
        (run_ffmpeg(tmp_path / "trimmed.mp4", "-ss", "1", "-i", source_path, "-c", "copy"), 6),
        (run_ffmpeg(tmp_path / "no index.mts", "-i", source_path, "-c", "copy", "-f", "mpegts"), 8),
    ):
        samples = list(read_video(path))
        assert len(samples) == count_samples(path) == count
        assert (read_frame(path, samples[3].time).pixels == samples[3].frame.pixels).all()
    first_half = source_path.read_bytes()[: source_path.stat().st_size // 2]
    for content in (first_half, first_half + bytes(len(first_half) + 1)):
        source_path.write_bytes(content)
        with pytest.raises(UnreadableError, match="ends after"):
            list(read_video(source_path))


def build_source_arguments(duration=2, frame_rate=30):
    return "-f", "lavfi", "-i", f"testsrc2=s=160x96:r={frame_rate}:d={duration}"


@pytest.mark.parametrize("suffix", ["mp4", "mov", "mkv"])
def test_read_video_reads_embedded_subtitles(tmp_path, suffix):
    (tmp_path / "cues.srt").write_text(
        "1\n00:00:00,000 --> 00:00:01,000\n2026.06.01 10:00:00 GPS (8.1, 47.0, 17), H 20.7m\n\n"
        "2\n00:00:01,000 --> 00:00:04,000\nGPS (8.2, 47.0, 17), H 21.7m\n"
    )
    codec = "srt" if suffix == "mkv" else "mov_text"
    arguments = (*build_source_arguments(4), "-i", tmp_path / "cues.srt", "-c:s", codec)
    path = run_ffmpeg(tmp_path / f"a.{suffix}", *arguments)
    samples = list(read_video(path))
    assert [sample.pose.position.longitude for sample in samples] == [8.1] * 2 + [8.2] * 6
    assert samples[3].captured == "2026-06-01T10:00:01.500000"
    assert read_video_metadata(path).pose.position == Position(47, 8.1)


@pytest.mark.parametrize("suffix", ["mkv", "mp4", "ts", "m2ts", "mpg"])
def test_read_video_accepts_longer_audio(tmp_path, suffix):
    arguments = (*build_source_arguments(), "-f", "lavfi", "-i", "sine=d=4")
    path = run_ffmpeg(tmp_path / f"a.{suffix}", *arguments)
    assert len(list(read_video(path))) == 4


@pytest.mark.parametrize("suffix", ["mkv", "wmv", "flv", "ts", "mpg"])
def test_read_video_truncated_container_raises(tmp_path, suffix):
    path = run_ffmpeg(tmp_path / f"a.{suffix}", *build_source_arguments(4))
    content = path.read_bytes()
    first_half = content[: len(content) // 2 | 1]
    for corrupt_content in (first_half, first_half.ljust(len(content), b"\0")):
        path.write_bytes(corrupt_content)
        with pytest.raises(UnreadableError, match="ends after"):
            list(read_video(path))


@pytest.mark.parametrize(
    ("frame_rate", "encoder_arguments"),
    [
        ("30000/1001", "-c:v libx264 -bf 0 -g 30"),
        (25, "-c:v libx264 -bf 0 -g 8 -movflags +faststart"),
        (30, "-c:v libx265 -x265-params bframes=0:keyint=30:log-level=error"),
        (60, "-c:v mpeg4 -g 12"),
    ],
)
def test_frame_skipping_decodes_fewer_frames_with_equal_pixels(
    tmp_path, monkeypatch, frame_rate, encoder_arguments
):
    arguments = (*build_source_arguments(4, frame_rate), *encoder_arguments.split())
    path = run_ffmpeg(tmp_path / "a.mp4", *arguments)
    capture, expected_frames = cv2.VideoCapture(str(path)), {}
    while (pixels := capture.read()[1]) is not None:
        expected_frames[round(capture.get(cv2.CAP_PROP_POS_MSEC) / 1000, 3)] = pixels[..., ::-1]
    get_frame_time = mock.Mock(wraps=video._get_frame_time)
    monkeypatch.setattr(video, "_get_frame_time", get_frame_time)
    samples = list(read_video(path))
    assert [sample.time for sample in samples] == [
        min(time for time in expected_frames if time >= index / 2) for index in range(8)
    ]
    assert all((sample.frame.pixels == expected_frames[sample.time]).all() for sample in samples)
    assert get_frame_time.call_count < 0.7 * len(expected_frames)


def test_read_video_warns_about_binary_telemetry(tmp_path, caplog):
    (tmp_path / "cues.srt").write_text("1\n00:00:00,000 --> 00:00:01,000\nbinary\n")
    arguments = (*build_source_arguments(1), "-i", tmp_path / "cues.srt", "-c:s", "mov_text")
    path = run_ffmpeg(tmp_path / "a.mp4", *arguments)
    assert (len(list(read_video(path))), caplog.text) == (2, "")
    path.write_bytes(path.read_bytes().replace(b"tx3g", b"djmd"))
    assert [sample.pose for sample in read_video(path)] == [None, None]
    assert "turn on video subtitles" in caplog.text


def test_frame_skipping_reports_truncated_file(tmp_path):
    arguments = ("-c:v", "libx264", "-bf", 0, "-g", 12, "-movflags", "+faststart")
    path = run_ffmpeg(tmp_path / "a.mp4", *build_source_arguments(4), *arguments)
    content = path.read_bytes()
    first_half = content[: len(content) // 2]
    for corrupt_content in (first_half, first_half.ljust(len(content), b"\0")):
        path.write_bytes(corrupt_content)
        with pytest.raises(UnreadableError, match="ends after"):
            list(read_video(path))


def test_read_video_fuzzed_index_decodes_or_raises_unreadable(tmp_path):
    path = write_video(tmp_path / "a.mp4", make_indexed_frames(40), 30)
    original, rng, is_decoded = path.read_bytes(), np.random.default_rng(0), []
    for _ in range(60):
        content = np.frombuffer(original, np.uint8).copy()
        content[rng.integers(original.index(b"moov"), len(original), 3)] = rng.integers(0, 256, 3)
        path.write_bytes(content)
        try:
            is_decoded.append(bool(list(read_video(path))))
        except UnreadableError:
            is_decoded.append(False)
    assert set(is_decoded) == {True, False}
