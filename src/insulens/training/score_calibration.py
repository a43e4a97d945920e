"""Platt scaling, which turns a defect's score into the probability that the defect is real."""

from collections.abc import Sequence

import numpy as np

from insulens.core.boxes import Floats, compute_iou
from insulens.core.detections import Detections
from insulens.data.sample import Sample

_MIN_IOU = 0.2
"""A reviewer confirms a box that is on a defect, even if its outline differs from the label."""
_MIN_FITTED_SCORE = 0.02
_MIN_CLASS_COUNT = 10
"""The minimum number of both true and false detections."""
_PRIOR_PRECISION = 1.0
"""The weight of a Gaussian prior that is centered on the identity mapping."""


def fit_score_calibration(
    samples: Sequence[Sample], predictions: Sequence[Detections], classes: Sequence[str]
) -> dict[str, tuple[float, float]]:
    """Return `ModelCard.score_calibration` for those of `classes` with enough detections."""
    calibration = {}
    for name in classes:
        scores, outcomes = [], []
        for sample, detections in zip(samples, predictions, strict=True):
            rows = detections[
                (detections.labels == name) & (detections.scores >= _MIN_FITTED_SCORE)
            ]
            ious = compute_iou(rows.boxes, sample.boxes[sample.labels == name])
            scores += rows.scores.tolist()
            outcomes += (ious >= _MIN_IOU).any(axis=1).tolist()
        if min(sum(outcomes), len(outcomes) - sum(outcomes)) >= _MIN_CLASS_COUNT:
            slope, intercept = fit_logistic_regression(np.array(scores), np.array(outcomes, float))
            if slope > 0:
                calibration[name] = round(slope, 4), round(intercept, 4)
    return calibration


def fit_logistic_regression(scores: Floats, outcomes: Floats) -> tuple[float, float]:
    """Fit P(outcome) = sigmoid(slope · logit(score) + intercept) by Newton's method."""
    scores = scores.clip(1e-4, 1 - 1e-4)
    inputs = np.column_stack([np.log(scores / (1 - scores)), np.ones(len(scores))])
    prior_mean, parameters = np.array([1.0, 0.0]), np.zeros(2)
    for _ in range(25):
        probabilities = 1 / (1 + np.exp(-inputs @ parameters))
        gradient = inputs.T @ (probabilities - outcomes)
        gradient += _PRIOR_PRECISION * (parameters - prior_mean)
        hessian = inputs.T * (probabilities * (1 - probabilities)) @ inputs
        parameters -= np.linalg.solve(hessian + _PRIOR_PRECISION * np.eye(2), gradient)
    return float(parameters[0]), float(parameters[1])
