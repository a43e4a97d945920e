"""Factories for test images, photo metadata and videos."""

import io
import shutil
import subprocess

import cv2
import numpy as np
import pytest
from PIL import ExifTags
from PIL import Image as Pillow
from PIL.TiffImagePlugin import IFDRational

DJI_NAMESPACE = "http://www.dji.com/drone-dji/1.0/"


def make_image(width=96, height=64, seed=0):
    """Return an asymmetric, low-frequency image, which JPEG compresses with little error."""
    control_points = np.random.default_rng(seed).integers(0, 256, (4, 6, 3), np.uint8)
    return cv2.resize(control_points, (width, height), interpolation=cv2.INTER_CUBIC)


def encode_image(image=None, format="JPEG", **options):
    image = make_image() if image is None else image
    file = io.BytesIO()
    image = Pillow.fromarray(image) if isinstance(image, np.ndarray) else image
    image.save(file, format, **({"quality": 95} if format == "JPEG" else {}) | options)
    return file.getvalue()


def build_exif(orientation=None, gps=None, camera=None, focal_length=None, **named_tags):
    """Return EXIF tags. `named_tags` are by their names in `ExifTags.Base`."""
    exif = Pillow.Exif()
    if orientation is not None:
        exif[ExifTags.Base.Orientation] = orientation
    if camera:
        exif[ExifTags.Base.Model] = camera
    if gps:
        exif[ExifTags.IFD.GPSInfo] = gps
    if focal_length:
        named_tags["FocalLengthIn35mmFilm"] = focal_length
    for name, value in named_tags.items():
        tag = ExifTags.Base[name]
        (exif.get_ifd(ExifTags.IFD.Exif) if tag > ExifTags.IFD.Exif else exif)[tag] = value
    return exif


def build_gps_tags(latitude, longitude):
    def convert_to_dms(degrees):
        minutes, seconds = divmod(round(abs(degrees) * 36_000_000), 600_000)
        return (*map(IFDRational, divmod(minutes, 60)), IFDRational(seconds, 10_000))

    return {
        1: "N" if latitude >= 0 else "S",
        2: convert_to_dms(latitude),
        3: "E" if longitude >= 0 else "W",
        4: convert_to_dms(longitude),
    }


def build_xmp(fields, as_elements=False, prefix="drone-dji"):
    qualified_fields = [(f"{prefix}:{name}", value) for name, value in fields.items()]
    attributes = "".join(f'\n {name}="{value}"' for name, value in qualified_fields)
    children = "".join(f"<{name}>{value}</{name}>" for name, value in qualified_fields)
    body = f">{children}</rdf:Description>" if as_elements else f"{attributes}/>"
    return (
        '<x:xmpmeta xmlns:x="adobe:ns:meta/">'
        '<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
        f'<rdf:Description xmlns:{prefix}="{DJI_NAMESPACE}"{body}</rdf:RDF></x:xmpmeta>'
    ).encode()


def run_ffmpeg(output_path, *arguments):
    """Write `output_path` with the ffmpeg command, or skip the test if it is not installed."""
    if not shutil.which("ffmpeg"):
        pytest.skip("requires ffmpeg")
    command = ["ffmpeg", "-nostdin", "-v", "error", *map(str, arguments), output_path]
    subprocess.run(command, check=True, timeout=60)
    return output_path


def write_video(path, frames, frame_rate=10):
    height, width = frames[0].shape[:2]
    codec = cv2.VideoWriter.fourcc(*("MJPG" if path.suffix.lower() == ".avi" else "mp4v"))
    writer = cv2.VideoWriter(str(path), codec, frame_rate, (width, height))
    for frame in frames:
        writer.write(np.ascontiguousarray(frame[..., ::-1]))
    writer.release()
    return path
