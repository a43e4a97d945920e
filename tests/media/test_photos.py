import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image as Pillow
from PIL import ImageOps

from insulens.media.metadata import read_pose
from insulens.media.photos import TooLargeError, read_photo, read_photo_size
from insulens.system.errors import UnreadableError
from tests.media.factories import build_exif, build_gps_tags, build_xmp, encode_image, make_image

NOISE = np.random.default_rng(0).integers(0, 256, (128, 160, 3), np.uint8)
JPEG = encode_image(NOISE)
MIDDLE_OFFSET, END_OF_IMAGE = len(JPEG) // 2, b"\xff\xd9"


def compute_mean_error(actual, expected):
    assert actual.shape == expected.shape
    return np.abs(actual.astype(int) - expected).mean()


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_read_photo_applies_exif_orientation(orientation, format, tmp_path):
    stored = Pillow.fromarray(make_image())
    stored.getexif()[0x0112] = orientation
    expected = np.asarray(ImageOps.exif_transpose(stored))
    path = tmp_path / "photo"
    path.write_bytes(encode_image(format=format, exif=build_exif(orientation)))
    frame = read_photo(path)
    assert compute_mean_error(frame.pixels, expected) < 6
    assert read_photo_size(path) == (frame.width, frame.height) == expected.shape[1::-1]


@pytest.mark.parametrize("orientation", [0, 9])
def test_read_photo_ignores_invalid_orientation(orientation):
    assert (
        compute_mean_error(
            read_photo(encode_image(exif=build_exif(orientation))).pixels, make_image()
        )
        < 4
    )


@pytest.mark.parametrize(
    ("orientation", "long_side", "shape"),
    [(1, 200, (100, 200)), (6, 200, (200, 100)), (1, 210, (150, 300)), (8, 790, (800, 400))],
)
def test_read_photo_reduced_resolution_reaches_long_side(orientation, long_side, shape):
    frame = read_photo(encode_image(make_image(800, 400), exif=build_exif(orientation)), long_side)
    assert frame.pixels.shape[:2] == shape
    assert (frame.width, frame.height) == ((800, 400) if orientation == 1 else (400, 800))


def test_read_photo_mpo_returns_primary_image():
    preview = Pillow.fromarray(make_image(48, 32, seed=1))
    content = encode_image(format="MPO", save_all=True, append_images=[preview], quality=95)
    assert compute_mean_error(read_photo(content).pixels, make_image()) < 4


@pytest.mark.parametrize(
    ("mode", "format"),
    [
        *[(mode, "JPEG") for mode in ("L", "CMYK")],
        *[(mode, "PNG") for mode in ("1", "L", "LA", "P", "RGBA")],
        *[(mode, "TIFF") for mode in ("L", "CMYK", "RGBA")],
        ("P", "BMP"),
        ("RGBA", "WEBP"),
    ],
)
def test_read_photo_converts_every_mode_to_rgb(mode, format):
    content = encode_image(Pillow.fromarray(make_image()).convert(mode), format)
    pixels = read_photo(content).pixels
    assert pixels.dtype == np.uint8
    assert (
        compute_mean_error(pixels, np.asarray(Pillow.open(io.BytesIO(content)).convert("RGB"))) < 1
    )


@pytest.mark.parametrize("format", ["PNG", "TIFF"])
def test_read_photo_scales_16_bit_grayscale(format):
    gray = make_image()[..., 0]
    pixels = read_photo(encode_image(gray.astype(np.uint16) * 257, format)).pixels
    assert (pixels == gray[..., None]).all()


def insert_extraneous_bytes(content):
    return content.replace(b"\xff\xdb", b"\0\1\2\xff\xdb", 1)


def clear_spectral_selection(content):
    offset = content.index(b"\xff\xda") + 12
    return content[:offset] + b"\0" + content[offset + 1 :]


ENCODER_QUIRKS = {
    "bytes after the end": lambda content: content + b"\xff\xd8 trailer" * 50,
    "stray bytes in the header": insert_extraneous_bytes,
    "an unknown JFIF version": lambda content: content[:11] + b"\2" + content[12:],
    "a zeroed coefficient range": clear_spectral_selection,
    "padding before the end": lambda content: content[:-2] + bytes(100) + END_OF_IMAGE,
    "damaged EXIF": lambda content: content[:2] + b"\xff\xe1\0\x0eExif\0\0broken" + content[2:],
}
CORRUPTIONS = {
    "truncated": lambda content: content[:MIDDLE_OFFSET],
    "truncated in the header": lambda content: content[:300],
    "truncated and closed": lambda content: content[:MIDDLE_OFFSET] + END_OF_IMAGE,
    "truncated and filled with zeros": lambda content: (
        content[:MIDDLE_OFFSET] + bytes(10 * MIDDLE_OFFSET)
    ),
    "truncated, filled and closed": lambda content: (
        content[:MIDDLE_OFFSET] + bytes(10 * MIDDLE_OFFSET) + END_OF_IMAGE
    ),
    "a lost block": lambda content: content[:MIDDLE_OFFSET] + content[MIDDLE_OFFSET + 4096 :],
    "a doubled block": lambda content: content[: MIDDLE_OFFSET + 4096] + content[MIDDLE_OFFSET:],
}


@pytest.mark.parametrize("quirk", ENCODER_QUIRKS)
def test_read_photo_tolerates_encoder_quirks(quirk):
    for content in (JPEG, *(encode_image(make_image(seed=seed)) for seed in range(20))):
        assert (
            read_photo(ENCODER_QUIRKS[quirk](content)).pixels == read_photo(content).pixels
        ).all()


@pytest.mark.parametrize("quirk", [bytes, insert_extraneous_bytes, clear_spectral_selection])
@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_read_photo_corrupt_jpeg_raises(corruption, quirk):
    for long_side in (None, 20):
        with pytest.raises(UnreadableError, match="truncated or corrupt"):
            read_photo(CORRUPTIONS[corruption](quirk(JPEG)), long_side)


def test_read_photo_truncated_progressive_jpeg_raises():
    content = encode_image(NOISE, progressive=True)
    assert read_photo(insert_extraneous_bytes(content)).pixels.shape == NOISE.shape
    with pytest.raises(UnreadableError):
        read_photo(content[: content.rindex(b"\xff\xda")])


@pytest.mark.parametrize("format", ["PNG", "TIFF", "WEBP", "BMP"])
def test_read_photo_truncated_other_formats_raise(format):
    content = encode_image(NOISE, format)
    with pytest.raises(UnreadableError):
        read_photo(content[: len(content) // 2])


@pytest.mark.parametrize(("content", "reason"), [(b"", "empty"), (b"some text", "not a JPEG")])
def test_read_photo_non_image_raises(content, reason):
    with pytest.raises(UnreadableError, match=reason):
        read_photo(content)


def test_read_photo_missing_file_raises(tmp_path):
    with pytest.raises(UnreadableError, match="No such file"):
        read_photo(tmp_path / "gone.jpg")


def build_png_with_size(width, height):
    header = b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)
    content = encode_image(format="PNG")
    return content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:]


@pytest.mark.filterwarnings("ignore")
def test_read_photo_checks_pixel_limit_in_header():
    assert read_photo_size(build_png_with_size(16_320, 12_240)) == (16_320, 12_240)
    for side in (16_000, 60_000):
        with pytest.raises(TooLargeError, match="250 megapixels"):
            read_photo(build_png_with_size(side, side))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "WEBP", "BMP"])
def test_read_photo_fuzzed_header_decodes_or_raises_unreadable(format):
    rng = np.random.default_rng(1)
    metadata = {
        "exif": build_exif(6, build_gps_tags(47.1, 8.5), "FC7203", 24).tobytes(),
        "xmp": build_xmp({"A": 1}),
    }
    original = encode_image(make_image(24, 16), format, **metadata)
    decoded_count = 0
    for index in range(200):
        content = np.frombuffer(original, np.uint8).copy()
        content[rng.integers(0, min(len(original), 400), 2)] = rng.integers(0, 256, 2)
        if index == 0 and format == "PNG":  # Its checksums reject every mutation.
            content = np.frombuffer(original, np.uint8)
        read_pose(content.tobytes())
        try:
            if max(read_photo_size(content.tobytes())) < 1000:
                frame = read_photo(content.tobytes())
                assert frame.pixels.shape == (frame.height, frame.width, 3)
                decoded_count += 1
        except UnreadableError:
            pass
    assert 0 < decoded_count < 200
