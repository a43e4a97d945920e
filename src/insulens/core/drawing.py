"""Drawing of labelled boxes on images."""

import zlib
from functools import cache
from typing import TYPE_CHECKING

import cv2
import numpy as np
from PIL import Image as Pillow
from PIL import ImageDraw, ImageFont

from insulens.core.boxes import Image

if TYPE_CHECKING:
    from insulens.core.detections import Detections

Color = tuple[int, int, int]
_CLASS_COLORS: dict[str, Color] = {
    "insulator": (86, 180, 233),
    "breakage": (255, 92, 64),
    "flashover": (255, 200, 40),
    "string_drop": (255, 110, 220),
}
_PALETTE: tuple[Color, ...] = ((255, 150, 50), (190, 150, 255), (60, 220, 160), (210, 235, 70))


def get_class_color(label: str) -> Color:
    """Return the RGB color of the class `label`. It is deterministic and contrasts with black."""
    return _CLASS_COLORS.get(label) or _PALETTE[zlib.crc32(label.encode()) % len(_PALETTE)]


def draw_boxes(image: Image, detections: "Detections") -> Image:
    """Return a copy of `image` annotated with the box, label and score of each detection.

    Args:
        image: H×W×3 uint8 RGB.
        detections: Boxes in pixels of `image`. A score of 1, as in ground truth, is omitted.
    """
    annotated = np.array(image, order="C")
    height, width = annotated.shape[:2]
    line_width = max(round(max(width, height) / 700), 1)
    ascending = detections.sort_by_score()[::-1]
    columns = ascending.boxes.round().astype(int), ascending.labels, ascending.scores
    rows = zip(*(column.tolist() for column in columns), strict=True)
    for (x1, y1, x2, y2), label, score in rows:
        color = get_class_color(label)
        # The border is outside the box, so that it does not occlude a small defect.
        for margin in range(1, line_width + 1):
            corners = (x1 - margin, y1 - margin), (x2 + margin - 1, y2 + margin - 1)
            cv2.rectangle(annotated, *corners, color)
        text = label if score == 1 else f"{label} {score:.2f}"
        caption = _render_caption(text, color, max(8 * line_width, 11))[:height, :width]
        caption_height, caption_width = caption.shape[:2]
        top = y1 - line_width - caption_height
        top = max(min(top if top >= 0 else y2 + line_width, height - caption_height), 0)
        left = max(min(x1 - line_width, width - caption_width), 0)
        annotated[top : top + caption_height, left : left + caption_width] = caption
    return annotated


def resize_long_side(image: Image, long_side: int, *, upscale: bool = False) -> Image:
    """Resize `image` to `long_side` pixels on its long side, preserving the aspect ratio.

    Args:
        image: H×W×3 uint8 RGB.
        long_side: The target length, in pixels.
        upscale: Also enlarge a smaller image. By default, it is returned unchanged.
    """
    height, width = image.shape[:2]
    scale = long_side / max(width, height)
    if scale >= 1 and not upscale:
        return image
    size = max(round(width * scale), 1), max(round(height * scale), 1)
    interpolation = cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC
    return np.asarray(cv2.resize(image, size, interpolation=interpolation), np.uint8)


def _render_caption(text: str, background: Color, font_size: int) -> Image:
    font, margin = _load_font(font_size), font_size // 4
    size = round(font.getlength(text)) + 2 * margin, font_size + margin
    caption = Pillow.new("RGB", size, background)
    ImageDraw.Draw(caption).text((margin, 0), text, "black", font)
    return np.asarray(caption)


@cache
def _load_font(font_size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(font_size)
