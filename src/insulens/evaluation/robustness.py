"""Metrics by weather, which is either applied to the clear photos or tagged in the dataset."""

import zlib
from collections.abc import Collection
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from insulens.core.detections import MIN_SCORE, Detections
from insulens.core.view import Frame
from insulens.data.sample import Sample
from insulens.data.weather import CAMERA_FAULTS, WEATHERS, apply_weather
from insulens.evaluation.evaluator import Evaluator, WeatherMetrics
from insulens.evaluation.predictions import ClassNameMapping, ModelPredictions, map_samples
from insulens.evaluation.split import Split
from insulens.media.photos import read_photo
from insulens.system.errors import InsulensError

if TYPE_CHECKING:
    from insulens.runtime.detector import Detector

STRENGTHS = {"light": 0.0, "medium": 0.5, "heavy": 1.0}
_CONDITIONS = [
    (weather, strength) for weather in (*WEATHERS, *CAMERA_FAULTS) for strength in STRENGTHS
]


def apply_seeded_weather(frame: Frame, file_name: str, weather: str, strength: str) -> Frame:
    """Return a copy of `frame` with `weather` applied at `strength`, a key of `STRENGTHS`.

    The seed depends only on `file_name` and `weather`, so every model gets the same pixels.
    """
    rng = np.random.default_rng(zlib.crc32(f"{file_name} {weather}".encode(errors="replace")))
    return replace(frame, pixels=apply_weather(frame.pixels, weather, rng, STRENGTHS[strength]))


def evaluate_weather_tags(
    split: Split, predictions: ModelPredictions, excluded_classes: Collection[str]
) -> list[WeatherMetrics]:
    """Return one row per weather tag in `split`, "clear" first, if there are several tags."""
    tags = {sample.weather for sample in split.samples}
    if len(tags) < 2:
        return []
    return [
        _compute_weather_metrics(tag, None, *_select_tag(split, predictions, tag), excluded_classes)
        for tag in sorted(tags, key=lambda tag: (tag != "clear", tag))
    ]


def evaluate_synthetic_weather(
    split: Split,
    predictions: ModelPredictions,
    detector: "Detector",
    excluded_classes: Collection[str],
) -> list[WeatherMetrics]:
    """Apply every weather and camera fault to the clear photos, and evaluate `detector` on them.

    Args:
        split: Only its samples with the weather tag "clear" are used.
        predictions: The detections of `detector` on the unmodified `split`.
        detector: The model.
        excluded_classes: The classes to exclude from the means and totals.

    Returns:
        A row for the unmodified photos, then one row per weather and strength.
    """
    split, predictions = _select_tag(split, predictions, "clear")
    if not split.samples:
        raise InsulensError(f"every {split.name} photo already has weather: remove --weather")
    detector = detector.with_thread_count(1)
    mapping = ClassNameMapping(detector.card, split.dataset.classes)
    unreadable_samples = set(predictions.unreadable_samples)
    empty_result = [Detections.from_columns()] * len(_CONDITIONS)

    def detect_conditions(sample: Sample) -> list[Detections]:
        if sample in unreadable_samples:
            return empty_result
        # Decode at full resolution, so that every inference mode gets the same degradation.
        frame = read_photo(sample.path)
        images = (
            apply_seeded_weather(frame, sample.path.name, *condition).pixels
            for condition in _CONDITIONS
        )
        return [mapping.rename_labels(detector(image, MIN_SCORE)) for image in images]

    results = map_samples(detect_conditions, split.samples, "Adding weather")
    rows = [_compute_weather_metrics("clear", None, split, predictions, excluded_classes)]
    for index, (weather, strength) in enumerate(_CONDITIONS):
        detections = [(result or empty_result)[index] for result in results]
        degraded = replace(predictions, detections=detections)
        rows.append(_compute_weather_metrics(weather, strength, split, degraded, excluded_classes))
    return rows


def _select_tag(
    split: Split, predictions: ModelPredictions, tag: str
) -> tuple[Split, ModelPredictions]:
    indices = [index for index, sample in enumerate(split.samples) if sample.weather == tag]
    return (
        replace(split, samples=[split.samples[index] for index in indices]),
        replace(predictions, detections=[predictions.detections[index] for index in indices]),
    )


def _compute_weather_metrics(
    weather: str,
    strength: str | None,
    split: Split,
    predictions: ModelPredictions,
    excluded_classes: Collection[str],
) -> WeatherMetrics:
    evaluation = Evaluator(split, predictions, excluded_classes).compute_evaluation()
    return WeatherMetrics(
        weather=weather,
        strength=strength,
        photos=evaluation.photos,
        map50=evaluation.map50,
        map50_95=evaluation.map50_95,
        defect_map50=evaluation.defects.map50,
        share_found=evaluation.reported.share_found,
        false_alarms_per_100_healthy=evaluation.reported.false_alarms_per_100_healthy,
    )
