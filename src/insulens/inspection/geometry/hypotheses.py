"""A beam of extended Kalman filters, one for each hypothesis of which box shows which object.

A filter's state is the current camera's parameter errors, then the centers of K object slots.
Twin strings share a slot: telling them apart would multiply the hypotheses in every view.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from insulens.inspection.geometry.camera import (
    PARAMETER_COUNT,
    Array,
    Indices,
    cast_rays,
    compute_residuals,
)
from insulens.inspection.geometry.pose_noise import (
    POSE_DEVIATIONS,
    TAKEOFF_HEIGHT_VARIANCE,
    Transition,
)

_BEAM_WIDTH, _PARENT_COUNT = 32, 12
_MAX_SCORE_GAP = 9.0
"""A hypothesis whose log likelihood is this far below the best one is dropped."""
_CANDIDATE_COUNT = 5
"""A box is compared with this many objects, those nearest to its ray."""
_RANGE_DEVIATION = 0.3
"""Of the logarithm of a box's distance, given its size."""
_DEGREES_OF_FREEDOM = 6.0
"""The residuals follow Student's t distribution, because a box may cover part of a string."""
_TWIN_LOG_PRIOR = math.log(0.4)
_MIN_RANGE = 2.0
_CAMERA_INDICES, _STATE_INDICES = np.arange(PARAMETER_COUNT), np.arange(PARAMETER_COUNT + 3)
_SLOT_STRIDES = 3 * (_STATE_INDICES >= PARAMETER_COUNT)
"""Adding k times these to `_STATE_INDICES` gives the indices of the camera and of slot k."""
_IDENTITY = np.eye(3)


class BoxMeasurement(NamedTuple):
    box_index: int
    """Its column in `Hypotheses.assignments`, and the id of an object that it creates."""
    view_index: int
    kind: int
    """Only boxes of one kind can show the same object."""
    offset: Array
    """Pixels from the principal point to its center."""
    deviations: Array
    """The horizontal and vertical standard deviation of `offset`, in radians."""
    expected_range: float
    """Meters, as its size suggests."""


@dataclass(slots=True)
class Hypotheses:
    """B hypotheses in descending order of `scores`. The state has D = 7 + 3K dimensions."""

    scores: Array
    means: Array
    """B×D."""
    covariances: Array
    """B×D×D."""
    object_ids: Indices
    """B×K: the id of the object in each slot, or -1."""
    kinds: Indices
    """B×K: the kind of each slot's boxes, or -1."""
    box_counts: Indices
    """B×K: the number of boxes assigned to each slot."""
    last_views: Indices
    """B×K: the last view with a box of each slot."""
    assignments: Indices
    """B×N: the object id of each box of the tower, or -1 if it is not yet processed."""

    def select_rows(self, indices: Indices) -> None:
        """Keep the hypotheses at `indices`, which may repeat."""
        for name in self.__slots__:
            setattr(self, name, getattr(self, name)[indices])

    @property
    def centers(self) -> Array:
        """B×K×3."""
        return self.means[:, PARAMETER_COUNT:].reshape(len(self.means), -1, 3)

    def predict_camera(self, transition: Transition) -> None:
        """Advance to the next view, and branch on whether the drone took off again before it."""
        count = len(self.scores)
        decay, variances, takeoff_probability = transition
        priors = np.log([1 - takeoff_probability, takeoff_probability])
        scores = (self.scores + priors[:, None]).ravel()
        # The rest of the beam is left for the ambiguity of the view's first boxes.
        order = _select_best(scores, _PARENT_COUNT)
        self.select_rows(order % count)
        self.scores = scores[order]
        self.means[:, :PARAMETER_COUNT] *= decay
        self.covariances[:, :PARAMETER_COUNT] *= decay[:, None]
        self.covariances[:, :, :PARAMETER_COUNT] *= decay
        self.covariances[:, _CAMERA_INDICES, _CAMERA_INDICES] += variances
        self.covariances[order >= count, 2, 2] += TAKEOFF_HEIGHT_VARIANCE

    def assign_box(self, parameters: Array, box: BoxMeasurement, new_log_density: float) -> None:
        """Branch on which object `box` shows, keep the best branches, and update their filters.

        Args:
            parameters: The camera parameters that the metadata reports.
            box: A box of the current view.
            new_log_density: Of new objects and false boxes, for each square meter across the ray.
        """
        cameras = parameters + self.means[:, :PARAMETER_COUNT]
        rays = cast_rays(cameras, box.offset)
        relative = self.centers - cameras[:, None, :3]
        ranges = (relative @ rays.directions[..., None])[..., 0]
        is_possible = (self.kinds == box.kind) & (ranges > _MIN_RANGE)
        misses = np.where(is_possible, (relative**2).sum(axis=2) - ranges**2, np.inf)
        parents, slots = np.nonzero(misses < np.sort(misses)[:, _CANDIDATE_COUNT, None])
        # An object with one box may be a false detection.
        log_priors = np.log(np.minimum(0.6 * self.box_counts[parents, slots], 3))
        log_priors[self.last_views[parents, slots] == box.view_index] = _TWIN_LOG_PRIOR
        range_errors = np.log(ranges[parents, slots] / box.expected_range) / _RANGE_DEVIATION
        log_priors -= 2 * np.log1p(range_errors**2 / 3)

        # Each hypothesis has one more branch, in which a new object takes an empty slot, or else
        # the oldest one with the fewest boxes.
        priorities = self.box_counts * 10**6 + self.last_views
        free_slots = np.where(self.last_views == box.view_index, 10**12, priorities).argmin(axis=1)
        new_centers = cameras[:, :3] + box.expected_range * rays.directions
        variance, match_count = (_RANGE_DEVIATION * box.expected_range) ** 2, len(parents)
        centers = np.concatenate([self.centers[parents, slots], new_centers])
        parents = np.concatenate([parents, np.arange(len(cameras))])
        slots = np.concatenate([slots, free_slots])
        indices = _STATE_INDICES + _SLOT_STRIDES * slots[:, None]
        blocks = self.covariances[parents[:, None, None], indices[:, :, None], indices[:, None]]
        blocks[match_count:, -3:], blocks[match_count:, :, -3:] = 0, 0
        blocks[match_count:, -3:, -3:] = variance * _IDENTITY
        residuals, jacobians, _ = compute_residuals(
            cameras[parents], rays.select_rows(parents), centers
        )
        whitening = _compute_whitening(jacobians @ blocks @ jacobians.mT, box.deviations)
        residuals = whitening @ residuals[..., None]
        distances = (residuals**2).sum(axis=(1, 2))
        gains = np.log(whitening[:, 0, 0] * whitening[:, 1, 1] / (2 * np.pi))
        gains -= (_DEGREES_OF_FREEDOM / 2 + 1) * np.log1p(distances / _DEGREES_OF_FREEDOM)
        gains[:match_count] += log_priors
        gains[match_count:] = new_log_density + 2 * math.log(box.expected_range)

        scores = self.scores[parents] + gains
        order = _select_best(scores, _BEAM_WIDTH)
        self.select_rows(parents[order])
        self.scores, slots, rows = scores[order], slots[order], np.arange(len(order))
        if len(new_rows := rows[order >= match_count]):
            new_centers = centers[order[new_rows]]
            self.reset_slots(
                new_rows, slots[new_rows], box.box_index, box.kind, new_centers, variance
            )
        # An outlier gets a smaller gain, as in iteratively reweighted least squares.
        weights = np.maximum(distances[order] / _DEGREES_OF_FREEDOM, 1)[:, None, None] ** -0.5
        jacobians = weights * whitening[order] @ jacobians[order]
        self._update_filters(indices[order], jacobians, weights * residuals[order])
        self.box_counts[rows, slots] += 1
        self.last_views[rows, slots] = box.view_index
        self.assignments[:, box.box_index] = self.object_ids[rows, slots]

    def reset_slots(
        self,
        rows: Indices,
        slots: Indices,
        object_ids: Indices | int,
        kinds: Indices | int,
        centers: Array,
        variance: float,
    ) -> None:
        """Give `slots` of the hypotheses `rows` to objects with isotropic, independent priors."""
        self.object_ids[rows, slots], self.kinds[rows, slots] = object_ids, kinds
        self.box_counts[rows, slots] = 0
        rows, indices = rows[:, None], _STATE_INDICES[-3:] + 3 * slots[:, None]
        self.covariances[rows, indices], self.covariances[rows, :, indices] = 0, 0
        self.covariances[rows, indices, indices] = variance
        self.means[rows, indices] = centers

    def _update_filters(self, indices: Indices, jacobians: Array, residuals: Array) -> None:
        """Apply B×2×1 whitened `residuals`, with B×2×10 `jacobians` by the state's `indices`."""
        # The square-root form keeps the covariances symmetric despite rounding.
        factors = jacobians @ self.covariances[np.arange(len(indices))[:, None], indices]
        self.means -= (residuals.mT @ factors)[:, 0]
        factors = factors.astype(np.float32)
        self.covariances -= factors.mT.copy() @ factors


def _compute_whitening(covariances: Array, deviations: Array) -> Array:
    """Return the inverse Cholesky factors of N×2×2 `covariances` plus noise of `deviations`."""
    first, second = covariances[:, 0, 0] + deviations[0] ** 2, covariances[:, 1, 1]
    slopes = covariances[:, 0, 1] / first
    scales = (second + deviations[1] ** 2 - slopes**2 * first) ** -0.5
    whitening = np.zeros_like(covariances)
    whitening[:, 0, 0], whitening[:, 1, 0] = first**-0.5, -slopes * scales
    whitening[:, 1, 1] = scales
    return whitening


def create_hypotheses(slot_count: int, box_count: int) -> Hypotheses:
    """Return one hypothesis with empty slots and the prior of a camera's errors."""
    variances = np.concatenate([POSE_DEVIATIONS**2, np.zeros(3 * slot_count)])
    return Hypotheses(
        scores=np.zeros(1),
        means=np.zeros((1, len(variances))),
        covariances=np.diag(variances)[None].astype(np.float32),
        object_ids=np.full((1, slot_count), -1),
        kinds=np.full((1, slot_count), -1),
        box_counts=np.zeros((1, slot_count), np.intp),
        last_views=np.full((1, slot_count), -1),
        assignments=np.full((1, box_count), -1),
    )


def _select_best(scores: Array, max_count: int) -> Indices:
    order = np.argsort(-scores, kind="stable")[:max_count]
    return order[scores[order] > scores[order[0]] - _MAX_SCORE_GAP]
