"""Simulation of a drone camera's image pipeline."""

import cv2
import numpy as np
from numpy.random import Generator

from insulens.core.boxes import Image
from insulens.data.weather import add_noise, render_weather


def simulate_camera(image: Image, rng: Generator) -> Image:
    """Apply exposure, color cast, haze, blur, noise, sharpening and JPEG compression."""
    haze = rng.uniform(0, 0.25) ** 2 * 3
    levels = np.linspace(0, 1, 256)[:, None] ** rng.uniform(0.85, 1.2) * rng.uniform(0.88, 1.15)
    curves = (levels * (1 - haze) + 0.75 * haze) * rng.uniform(0.96, 1.04, 3)
    exposed = cv2.LUT(image, (curves.clip(0, 1) * 255).astype(np.uint8)[:, None])
    soft = cv2.GaussianBlur(exposed, (5, 5), 0.3 + 0.9 * rng.random() ** 3)
    noisy = add_noise(np.asarray(soft, np.uint8), rng, rng.uniform(1, 4.5))
    amount = rng.uniform(0, 1)
    sharp = cv2.addWeighted(noisy, 1 + amount, cv2.blur(noisy, (3, 3)), -amount, 0)
    quality = {"quality": rng.uniform(65, 95)}
    return render_weather(np.asarray(sharp, np.uint8), "jpeg", quality, rng)
