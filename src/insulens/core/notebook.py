"""The display of detections in a notebook."""

import base64
import html
from typing import TYPE_CHECKING

import simplejpeg

from insulens.core.drawing import draw_boxes, resize_long_side

if TYPE_CHECKING:
    from insulens.core.detections import Detections

_LONG_SIDE = 1024
"""In pixels. The image is stored in the notebook, so it must be small."""


def render_html(detections: "Detections") -> str:
    """Return HTML with the annotated photo, if `detections` has one, and a table of its rows."""
    image_html = ""
    if detections.load_image:
        image = detections.load_image()
        preview = resize_long_side(image, _LONG_SIDE)
        scaled = detections.with_boxes(detections.boxes * preview.shape[1] / image.shape[1])
        content = base64.b64encode(simplejpeg.encode_jpeg(draw_boxes(preview, scaled))).decode()
        image_html = f'<img alt="Detections" src="data:image/jpeg;base64,{content}">'
    rows = "".join(
        f"<tr><td>{html.escape(row['label'])}</td><td>{row['score']:.2f}</td>"
        f"<td>{', '.join(f'{value:.0f}' for value in row['box'])}</td></tr>"
        for row in detections.to_records()
    )
    return f"{image_html}<table><tr><th>label</th><th>score</th><th>box</th></tr>{rows}</table>"
