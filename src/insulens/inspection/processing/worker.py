"""The processing of one photo or video frame, in a local thread or a Ray worker."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

import cv2
import numpy as np
from msgspec.structs import replace

from insulens.core.boxes import Floats, compute_intersection_areas
from insulens.core.records import convert_to_records
from insulens.core.view import Frame
from insulens.inspection.geometry.discs import measure_discs
from insulens.inspection.processing.tracking import downscale_grayscale
from insulens.inspection.quality.rules import DEFAULT_LIMITS, Reason, check_clear_conditions
from insulens.inspection.storage.crops import render_crops
from insulens.inspection.storage.records import Observation, StringObservation
from insulens.runtime.detector import Detector
from insulens.runtime.inference_result import InsulatorRegion
from insulens.runtime.streaming import InputFrame
from insulens.system.errors import InsulensError, UnreadableError

OUT_OF_MEMORY_ERROR = "not enough memory: close other programs, or downscale the photo"
_ALLOCATION_FAILURE_PATTERN = re.compile("Failed to allocate|bad[_ ]alloc")
"""OpenCV and ONNX Runtime report these C++ errors through their general exception types."""
_MIN_WEAK_SCORE = 0.02
_MAX_WEAK_DETECTIONS = 30


class Job(NamedTuple):
    """One unit of work for an executor."""

    input_frame: InputFrame
    header: Observation
    """The digests and metadata of the file, which `process_frame` completes."""


@dataclass(frozen=True, slots=True, eq=False)
class WorkerResult:
    """The output of `process_frame`."""

    observation: Observation
    crop_files: dict[str, bytes] = field(default_factory=dict)
    """JPEG content by file name."""
    tracking_image: np.ndarray | None = None
    """The output of `downscale_grayscale` for a video frame; None for a photo."""


def process_frame(detector: Detector, job: Job) -> WorkerResult:
    """Decode the frame of `job`, run `detector`, check the quality and render the crops."""
    try:
        return _inspect_frame(detector, job)
    except UnreadableError as error:
        return build_error_result(job, str(error))
    except (MemoryError, cv2.error, InsulensError) as error:
        if not (isinstance(error, MemoryError) or _ALLOCATION_FAILURE_PATTERN.search(str(error))):
            raise
        return build_error_result(job, OUT_OF_MEMORY_ERROR)


def build_error_result(job: Job, message: str) -> WorkerResult:
    """Return a failure that keeps the metadata, which identifies the tower that is incomplete."""
    return WorkerResult(replace(job.header, error=message, time=job.input_frame.time))


def _inspect_frame(detector: Detector, job: Job) -> WorkerResult:
    input_frame, header = job
    frame, pose = input_frame.load(detector.read_frame)
    observation = replace(
        header,
        time=input_frame.time,
        width=frame.width,
        height=frame.height,
    )
    if input_frame.video_frame:
        observation.pose, observation.captured = pose, input_frame.video_frame.captured
    if header.camera.is_thermal:
        observation.reasons = ["thermal"]
        return WorkerResult(observation)
    inference_result = detector.run_inference(frame)
    defect_classes = detector.card.get_classes_with_role("defect")
    detections = detector.filter_by_threshold(inference_result.detections)
    is_defect = detections.get_label_mask(defect_classes)
    observation.defects = convert_to_records(detections[is_defect])
    observation.objects = convert_to_records(detections[~is_defect])
    candidates = detector.filter_by_threshold(inference_result.detections, _MIN_WEAK_SCORE)
    observation.weak_detections = [
        detection
        for detection in convert_to_records(candidates[candidates.get_label_mask(defect_classes)])
        if detection.score < detector.card.get_threshold(detection.label)
    ][:_MAX_WEAK_DETECTIONS]
    check = check_clear_conditions(detector, frame, inference_result, DEFAULT_LIMITS)
    observation.reasons = check.reasons
    observation.borderline_detections = convert_to_records(check.borderline_detections)
    defects = (*observation.defects, *observation.weak_detections)
    defect_boxes = np.reshape([defect.box for defect in defects], (-1, 4))
    observation.strings = [
        _build_string_observation(frame, region, reasons, defect_boxes)
        for region, reasons in check.string_reasons
    ]
    return WorkerResult(
        observation,
        render_crops(frame, observation.image_id, [defect.box for defect in observation.defects]),
        None if input_frame.time is None else downscale_grayscale(frame),
    )


def _build_string_observation(
    frame: Frame, region: InsulatorRegion, reasons: list[Reason], defect_boxes: Floats
) -> StringObservation:
    # Counting the discs costs as much as detecting, and only a finding needs the count.
    has_defect = compute_intersection_areas(defect_boxes, np.array([region.box])).any()
    return StringObservation(
        box=region.box,
        score=float(region.score),
        thickness=round(float(region.thickness), 1),
        reasons=reasons,
        discs=measure_discs(frame, region.box) if has_defect else None,
        embedding=b"" if region.embedding is None else region.embedding.astype("<f2").tobytes(),
    )
