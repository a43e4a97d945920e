"""Calibration of the model card on the validation split."""

import logging
import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from insulens.core.boxes import Floats
from insulens.core.detections import Detections
from insulens.core.model_card import ModelCard, OodReference
from insulens.data.sample import Sample
from insulens.evaluation.metrics.scores import compute_metrics
from insulens.evaluation.predictions import map_samples
from insulens.evaluation.thresholds import choose_thresholds
from insulens.export.to_onnx import write_onnx
from insulens.nn.network import Network
from insulens.nn.weights import save_model
from insulens.runtime.backends.protocol import Backend
from insulens.runtime.detector import Detector
from insulens.runtime.inference_result import InferenceResult
from insulens.runtime.postprocessing import calibrate_scores
from insulens.training.ood import (
    OUTLIER_TYPES,
    compute_outlier_embeddings,
    fit_ood_reference,
    get_matched_embeddings,
)
from insulens.training.score_calibration import fit_score_calibration

logger = logging.getLogger(__name__)

WEIGHTS_FILENAME, ONNX_FILENAME = "model.safetensors", "model.onnx"
_MAX_REFERENCE_SAMPLES = 400
_MIN_SCENE_COUNT, _MAX_SCENE_COUNT = 24, 120


class CalibrationData(NamedTuple):
    """The photos from which a model card is computed."""

    training_samples: Sequence[Sample]
    """Contribute reference embeddings, but determine no threshold."""
    validation_samples: Sequence[Sample]
    """Determine the metrics, the score calibration and all thresholds."""
    healthy_samples: Sequence[Sample] = ()
    """Further photos without defects or labels, which count only toward the false alarm rate."""
    outlier_types: Sequence[str] = OUTLIER_TYPES
    """The insulator types for which the OOD reference gets a discriminant."""


def write_model_files(
    network: Network,
    card: ModelCard,
    data: CalibrationData,
    directory: Path,
    refiner_bytes: bytes = b"",
    is_refiner_optional: bool = False,
) -> ModelCard:
    """Write `model.safetensors` and `model.onnx`, each with a card calibrated for its content.

    Args:
        network: The trained network.
        card: The card before calibration.
        data: The calibration photos.
        directory: The output directory.
        refiner_bytes: A refiner to add to `model.onnx`.
        is_refiner_optional: Omit the refiner unless it raises the validation mAP50.

    Returns:
        The card of `model.onnx`.
    """
    onnx_path = directory / ONNX_FILENAME
    base_card = final_card = write_onnx(
        network, card, onnx_path, lambda backend: calibrate_card(Detector(backend), data)
    )
    if refiner_bytes:

        def calibrate_cascade(backend: Backend) -> ModelCard:
            # The refiner does not change the embeddings.
            return calibrate_card(Detector(backend), data, base_card.ood_reference)

        final_card = write_onnx(network, card, onnx_path, calibrate_cascade, refiner_bytes)
        base_map, cascade_map = (c.scores["val"]["map50"] or 0 for c in (base_card, final_card))
        logger.info("val mAP50 is %.3f with the refiner and %.3f without", cascade_map, base_map)
        if is_refiner_optional and cascade_map <= base_map:
            final_card = write_onnx(network, base_card, onnx_path)
    save_model(network, base_card, directory / WEIGHTS_FILENAME)
    return final_card


def calibrate_card(
    detector: Detector, data: CalibrationData, ood_reference: OodReference | None = None
) -> ModelCard:
    """Return `detector.card` with calibrated scores, thresholds, metrics and an OOD reference.

    `detector.card` must have no score calibration. If `ood_reference` is None, one is fitted.
    """
    detector = detector.with_thread_count(1)
    card, samples = detector.card, data.validation_samples
    defect_classes = card.get_classes_with_role("defect")
    results = _run_inference(detector, samples, "Calibrating")
    predictions = [result.detections for result in results]
    metrics = compute_metrics(samples, predictions, card.classes)
    for result in _run_inference(detector, data.healthy_samples, "Counting false alarms"):
        predictions.append(result.detections[result.detections.get_label_mask(defect_classes)])
    all_samples = [*samples, *data.healthy_samples]
    card = msgspec.structs.replace(
        card, score_calibration=fit_score_calibration(all_samples, predictions, defect_classes)
    )
    predictions = [calibrate_scores(detections, card) for detections in predictions]
    return msgspec.structs.replace(
        card,
        thresholds=choose_thresholds(all_samples, predictions, card),
        scores={"val": msgspec.to_builtins(metrics)},
        ood_reference=ood_reference or _build_ood_reference(detector, data, results),
    )


def estimate_calibration_cost(
    training_samples: Sequence[Sample], validation_samples: Sequence[Sample]
) -> float:
    """Estimate the duration of `calibrate_card` as a multiple of one validation's duration."""
    validation_count = len(validation_samples)
    reference_count = len(_select_reference_samples(training_samples, validation_count))
    scene_count = _get_scene_count(validation_count)
    # A synthetic scene has several insulator strings, and ONNX Runtime is twice as fast as torch.
    return (1 + (reference_count + 3 * scene_count) / validation_count) / 2


def _select_reference_samples(
    training_samples: Sequence[Sample], validation_count: int
) -> Sequence[Sample]:
    max_count = min(_MAX_REFERENCE_SAMPLES, 9 * validation_count)
    return training_samples[:: math.ceil(len(training_samples) / max_count)]


def _get_scene_count(validation_count: int) -> int:
    return min(_MAX_SCENE_COUNT, max(2 * validation_count, _MIN_SCENE_COUNT))


def _run_inference(
    detector: Detector, samples: Sequence[Sample], progress_title: str
) -> list[InferenceResult]:
    """Return one result per sample; an unreadable photo gets an empty result."""
    results = map_samples(
        lambda sample: detector.run_inference(detector.read_frame(sample.path)),
        samples,
        progress_title,
    )
    return [result or InferenceResult(Detections.from_columns()) for result in results]


def _build_ood_reference(
    detector: Detector,
    data: CalibrationData,
    validation_results: Sequence[InferenceResult],
) -> OodReference | None:
    training_samples, validation_samples = data.training_samples, data.validation_samples
    scene_count = _get_scene_count(len(validation_samples))

    def collect_embeddings(
        samples: Sequence[Sample], results: Sequence[InferenceResult]
    ) -> list[Floats]:
        embeddings = []
        for sample, result in zip(samples, results, strict=True):
            string_boxes = sample.boxes[np.isin(sample.labels, detector.card.string_classes)]
            embeddings += get_matched_embeddings(result, string_boxes)
        return embeddings

    validation_embeddings = collect_embeddings(validation_samples, validation_results)
    if not validation_embeddings:
        return None
    reference_samples = _select_reference_samples(training_samples, len(validation_samples))
    reference_results = _run_inference(detector, reference_samples, "Computing embeddings")
    return fit_ood_reference(
        collect_embeddings(reference_samples, reference_results),
        validation_embeddings,
        {
            name: compute_outlier_embeddings(detector, name, scene_count)
            for name in data.outlier_types
        },
    )
