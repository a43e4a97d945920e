"""The result of inference on one photo: detections, and the data for the quality checks."""

from dataclasses import dataclass, field

from insulens.core.boxes import Floats, Rect
from insulens.core.detections import Detections
from insulens.core.view import View

MAX_DETECTIONS = 300


@dataclass(frozen=True, slots=True, eq=False)
class InsulatorRegion:
    """A detected insulator string, whose score may be below the reporting threshold."""

    box: Rect
    score: float
    thickness: float
    """In photo pixels."""
    is_high_resolution: bool
    """Whether inference ran on the string at a resolution high enough to detect defects."""
    in_distribution: bool | None = None
    """Whether `embedding` matches the card's `ood_reference`; None if either is missing."""
    embedding: Floats | None = None
    """The L2-normalized network features, pooled over `box`."""


@dataclass(frozen=True, slots=True, eq=False)
class InferenceResult:
    """The output of `Detector.run_inference`."""

    detections: Detections
    """All detections that score at least `MIN_SCORE`, in descending score order."""
    insulator_regions: list[InsulatorRegion] = field(default_factory=list)
    exceeded_limits: tuple[str, ...] = ()
    """A message for each count limit that was exceeded."""
    overviews: list[View] = field(default_factory=list)
    """The views of the full photo."""
    detail_views: list[View] = field(default_factory=list)
    """The views of the zoom crops or tiles."""
