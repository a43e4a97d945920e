"""Encoding of images and videos."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import cv2
import numpy as np
import simplejpeg
from PIL import Image as Pillow

from insulens.core.boxes import Image
from insulens.system.errors import InsulensError
from insulens.system.filesystem import replace_atomically


def encode_jpeg(image: Image, quality: int = 90) -> bytes:
    """Encode the H×W×3 RGB `image` as a 4:2:0 JPEG with `quality` from 1 to 100."""
    return simplejpeg.encode_jpeg(np.ascontiguousarray(image), quality, colorsubsampling="420")


def write_image(path: Path, image: Image, quality: int = 90) -> None:
    """Atomically write `image`, creating the parent directories of `path`.

    Args:
        path: The output file, whose suffix selects the format.
        image: H×W×3 uint8 RGB.
        quality: From 1 to 100. It applies only to JPEG and WebP.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    is_lossy = path.suffix.lower() in (".jpg", ".jpeg", ".jfif", ".webp")
    options = {"quality": quality} if is_lossy else {}
    with replace_atomically(path) as temporary_path:
        Pillow.fromarray(image).save(temporary_path, None, **options)


@contextmanager
def open_video_writer(path: Path, frame_rate: float) -> Iterator[Callable[[Image, float], None]]:
    """Yield a function that appends an RGB image, at a time in seconds, to an MPEG-4 video.

    The previous image is repeated until that time, so the video plays at the original speed.
    `path` appears when the block ends without an exception, unless it has no image.
    """
    writer: cv2.VideoWriter | None = None
    size, frame_count = (0, 0), 0
    previous_pixels: np.ndarray | None = None

    def write_frame(image: Image, time: float) -> None:
        nonlocal writer, size, frame_count, previous_pixels
        if writer is None:
            path.parent.mkdir(parents=True, exist_ok=True)
            size = image.shape[1], image.shape[0]
            filename = str(stack.enter_context(replace_atomically(path)))
            codec = cv2.VideoWriter.fourcc(*"mp4v")
            writer = cv2.VideoWriter(filename, cv2.CAP_FFMPEG, codec, frame_rate, size)
            stack.callback(writer.release)
            if not writer.isOpened():
                raise InsulensError(
                    f"cannot write {path}: check its permissions and the free space"
                )
        pixels = cv2.cvtColor(cv2.resize(image, size), cv2.COLOR_RGB2BGR)
        while frame_count <= (frame_index := round(time * frame_rate)):
            is_gap = frame_count < frame_index
            writer.write(previous_pixels if is_gap and previous_pixels is not None else pixels)
            frame_count += 1
        previous_pixels = pixels

    with ExitStack() as stack:
        yield write_frame
