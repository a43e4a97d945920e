import pytest
from PIL.PngImagePlugin import PngInfo

from insulens.core.records import Position
from insulens.media.discovery import InputFile, find_inputs
from insulens.media.file_info import compute_image_digest, read_file_metadata, sample_positions
from tests.media.factories import (
    build_exif,
    build_gps_tags,
    build_xmp,
    encode_image,
    make_image,
    run_ffmpeg,
    write_video,
)


@pytest.fixture
def compute_digest(tmp_path):
    def write_and_hash(content, name="a.jpg"):
        (tmp_path / name).write_bytes(content)
        return compute_image_digest(InputFile(tmp_path / name, name))

    return write_and_hash


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "WEBP"])
def test_image_digest_ignores_metadata_but_not_pixels_or_orientation(compute_digest, format):
    expected = compute_digest(encode_image(format=format))
    text_chunks = PngInfo()
    text_chunks.add_text("Comment", "T-101")
    exif = build_exif(1, build_gps_tags(47, 8), Rating=5).tobytes()
    tags = {"exif": exif, "xmp": build_xmp({"A": 1}), "comment": "T-101", "pnginfo": text_chunks}
    assert compute_digest(encode_image(format=format, **tags) + b"\0\0") == expected
    assert compute_digest(encode_image(make_image(seed=1), format)) != expected
    assert compute_digest(encode_image(format=format, exif=build_exif(3))) != expected


def test_image_digest_distinguishes_corrupt_files(compute_digest):
    content = encode_image()
    assert len({compute_digest(content[:length]) for length in (0, 10, -300, -200, None)}) == 5


def test_video_digest_ignores_metadata(tmp_path, compute_digest):
    source = write_video(tmp_path / "source.mp4", [make_image()] * 3)
    arguments = ("-c", "copy", "-metadata", "title=T-101", "-movflags", "+faststart")
    retagged = run_ffmpeg(tmp_path / "retagged.mp4", "-i", source, *arguments)
    other = write_video(tmp_path / "other.mp4", [make_image(seed=1)] * 3)
    digests = [compute_digest(path.read_bytes(), "a.mp4") for path in (source, retagged, other)]
    assert digests[0] == digests[1] != digests[2]


def test_sample_positions_reads_photos_and_videos(tmp_path):
    (tmp_path / "a.jpg").write_bytes(encode_image(exif=build_exif(gps=build_gps_tags(47, 8))))
    (tmp_path / "b.jpg").touch()
    video = write_video(tmp_path / "DJI_0001_T.MP4", [make_image()])
    video.with_suffix(".SRT").write_text("1\n00:00:00,000 --> 00:00:01,000\nGPS(9,48,16)\n")
    input_files = find_inputs([tmp_path])
    assert sample_positions(input_files) == [Position(48, 9), Position(47, 8)]
    assert read_file_metadata(input_files[0]).camera.is_thermal
