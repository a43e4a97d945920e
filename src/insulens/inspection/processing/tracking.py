"""Tracking of defects across video frames, by template matching of each defect and its context."""

import math
from dataclasses import dataclass
from itertools import count

import cv2
import numpy as np

from insulens.core.boxes import Floats, clip_boxes, compute_iou, compute_sizes
from insulens.core.records import Detection
from insulens.core.view import Frame
from insulens.inspection.storage.crops import render_thumbnail

_LONG_SIDE = 640
"""The long side of the tracking image. All boxes and distances below are in its pixels."""
_MAX_GAP_SECONDS = 3.0
"""A track ends after this time without a detection."""
_MIN_IOU = 0.3
_CONTEXT_MARGIN = 1.5
"""The template's margin, as a multiple of the box's long side. It distinguishes adjacent discs."""
_SEARCH_RADIUS = _LONG_SIDE // 4
"""The maximum displacement of a defect between two frames."""
_MIN_CORRELATION = 0.7


def downscale_grayscale(frame: Frame) -> np.ndarray:
    """Return the H×W uint8 tracking image of `frame`."""
    return cv2.cvtColor(render_thumbnail(frame, _LONG_SIDE), cv2.COLOR_RGB2GRAY)


@dataclass(slots=True)
class _Track:
    id: int
    label: str
    box: Floats
    last_detection_time: float


class Tracker:
    """Assigns track ids to the defects of one video. An ambiguous match starts a new track."""

    def __init__(self) -> None:
        self._id_counter = count()
        self._tracks: list[_Track] = []
        self._previous_image = np.empty(0)

    def update_tracks(
        self, image: np.ndarray, frame_width: int, time: float, defects: list[Detection]
    ) -> list[int]:
        """Process the next frame and return the track id of each of `defects`.

        Args:
            image: The output of `downscale_grayscale` for the frame.
            frame_width: The frame's full width in pixels.
            time: Seconds from the start of the video.
            defects: The frame's detections, in full-size pixels.
        """
        frame_boxes = np.array([defect.box for defect in defects]).reshape(-1, 4)
        boxes = frame_boxes * image.shape[1] / frame_width
        tracks = self._predict_tracks(image, time)
        track_boxes = np.array([track.box for track in tracks]).reshape(-1, 4)
        is_match = compute_iou(boxes, track_boxes) >= _MIN_IOU
        for row, column in np.argwhere(is_match).tolist():
            is_match[row, column] = defects[row].label == tracks[column].label
        self._tracks, self._previous_image = [], image
        for row, defect in enumerate(defects):
            columns = np.flatnonzero(is_match[row])
            is_unique_match = len(columns) == 1 and is_match[:, columns[0]].sum() == 1
            track_id = tracks[columns[0]].id if is_unique_match else next(self._id_counter)
            self._tracks.append(_Track(track_id, defect.label, boxes[row], time))
        track_ids = [track.id for track in self._tracks]
        self._tracks += [
            track for column, track in enumerate(tracks) if not is_match[:, column].any()
        ]
        return track_ids

    def _predict_tracks(self, image: np.ndarray, time: float) -> list[_Track]:
        """Move each track's box to its position in `image`, and return the tracks that continue."""
        if self._previous_image.shape != image.shape:
            return []
        active_tracks = []
        for track in self._tracks:
            if time - track.last_detection_time <= _MAX_GAP_SECONDS:
                displacement = _estimate_displacement(self._previous_image, image, track.box)
                if displacement is not None:
                    track.box = track.box + np.tile(displacement, 2)
                    active_tracks.append(track)
        return active_tracks


def _estimate_displacement(
    previous_image: np.ndarray, image: np.ndarray, box: Floats
) -> Floats | None:
    """Return the (x, y) displacement of `box`, or None unless the correlation has one clear peak.

    Optical flow is unsuitable: a string is periodic, so flow silently jumps to an adjacent disc.
    """
    box_side = max(float(compute_sizes(box).max()), 12.0)
    margin = math.ceil(_CONTEXT_MARGIN * box_side)
    template_box = box + np.array([-margin, -margin, margin, margin])
    height, width = previous_image.shape
    x1, y1, x2, y2 = clip_boxes(template_box, (0, 0, width, height)).astype(int)
    if min(x2 - x1, y2 - y1) < 8:
        return None
    # Padding lets the template's margin leave the frame while the defect is still inside it.
    padded_image = cv2.copyMakeBorder(image, margin, margin, margin, margin, cv2.BORDER_REPLICATE)
    left, top = max(x1 + margin - _SEARCH_RADIUS, 0), max(y1 + margin - _SEARCH_RADIUS, 0)
    right, bottom = x2 + margin + _SEARCH_RADIUS, y2 + margin + _SEARCH_RADIUS
    correlation = cv2.matchTemplate(
        padded_image[top:bottom, left:right], previous_image[y1:y2, x1:x2], cv2.TM_CCOEFF_NORMED
    )
    _, peak, _, (x, y) = cv2.minMaxLoc(correlation)
    cv2.circle(correlation, (x, y), round(box_side / 2), (-1,), cv2.FILLED)
    second_peak = correlation.max()
    if peak < _MIN_CORRELATION or 1 - second_peak < 1.2 * (1 - peak) + 0.02:
        return None
    return np.array([left + x - x1, top + y - y1], float) - margin
