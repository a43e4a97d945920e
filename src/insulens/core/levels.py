"""Local contrast normalization, which compensates for fog and low light."""

import cv2
import numpy as np

from insulens.core.boxes import Image

_SAMPLE_STRIDE = 6
_WINDOW_SIZE = (17, 17)
"""In samples `_SAMPLE_STRIDE` pixels apart: about the thickness of a zoomed insulator string."""
_BLACK_LEVEL, _WHITE_LEVEL = 15, 230
_MAX_GAIN = 4
_GAIN_SCALE = 255 // _MAX_GAIN
"""The fixed-point scale that stores a gain in a uint8."""


def normalize_local_contrast(image: Image) -> Image:
    """Stretch the intensity range of each neighborhood toward black and white.

    Args:
        image: H×W×3 uint8 RGB.

    Returns:
        A new image of the same shape. The three channels share one gain, which is at most 4.
    """
    size = image.shape[1], image.shape[0]
    samples = image[::_SAMPLE_STRIDE, ::_SAMPLE_STRIDE]
    red, green, blue = samples.transpose(2, 0, 1)
    kernel = np.ones(_WINDOW_SIZE, np.uint8)
    local_min, local_max = (
        cv2.boxFilter(
            morphology(reduce(reduce(red, green), blue), kernel), cv2.CV_32F, _WINDOW_SIZE
        )
        for morphology, reduce in ((cv2.erode, np.minimum), (cv2.dilate, np.maximum))
    )
    black, white = np.minimum(local_min, _BLACK_LEVEL), np.maximum(local_max, _WHITE_LEVEL)
    gain = np.minimum((white - black) / np.maximum(local_max - local_min, 1), _MAX_GAIN)
    # Full-resolution arithmetic is in uint8, which is several times faster than in float.
    offset_map, gain_map = (
        cv2.cvtColor(cv2.resize(cv2.convertScaleAbs(values), size), cv2.COLOR_GRAY2RGB)
        for values in (local_min - black / gain, gain * _GAIN_SCALE)
    )
    normalized = cv2.multiply(cv2.subtract(image, offset_map), gain_map, scale=1 / _GAIN_SCALE)
    return np.asarray(normalized, np.uint8)


levelled = normalize_local_contrast
"""The public name, which matches the model card's key `levelled`."""
