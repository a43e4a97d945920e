"""The findings, photos, strings and sites of a result. The review page receives them as JSON."""

from typing import Literal

import msgspec

from insulens.core.boxes import Rect
from insulens.core.records import Detection, Position
from insulens.inspection.geometry.baseline import Point3
from insulens.inspection.storage.decisions import ImageRegion, TowerSignOff, Verdict

type PhotoStatus = Literal["defect", "clear", "not_judged", "unreadable"]
type SiteStatus = Literal["defect", "clear", "incomplete", "not_photographed"]
type ChangeKind = Literal["new", "still_open", "not_seen", "not_reflown", "repaired"]


class Occurrence(msgspec.Struct, frozen=True):
    """A defect in one photo or video frame."""

    photo_id: str
    image_id: str
    box: Rect
    label: str
    score: float | None
    """None for a reviewed region that the current model does not detect."""
    region: ImageRegion
    """Identifies it in decisions. A reviewer's edit changes `box`, but not this."""
    is_weak: bool = False
    """True if it scores below the threshold, and lies where the other views place the defect."""


class ProjectedView(msgspec.Struct, frozen=True):
    """Where a photo shows an object."""

    photo_id: str
    box: Rect


class Finding(msgspec.Struct, kw_only=True):
    """One physical defect."""

    id: str
    label: str
    other_labels: list[str] = []
    """Further classes that were detected on the same disc."""
    severity: str = ""
    severity_rank: int = 0
    """0 is the most severe level."""
    verdict: Verdict
    comment: str
    occurrences: list[Occurrence]
    """In descending score order."""
    regions: list[ImageRegion]
    """`id` is a hash of the first region, unless a previous flight had the defect."""
    site: str | None = None
    view_count: int = 1
    expected_view_count: int | None = None
    """`view_count` plus the number of `missed_views`; None if the defect is not located."""
    missed_views: list[ProjectedView] = []
    """The photos that face the defect and have no occurrence. It may be occluded in them."""
    position: Position | None = None
    position_source: str | None = None
    point: Point3 | None = None
    """In meters from the site's position."""
    height: float | None = None
    """Meters above the take-off point."""
    string_id: str | None = None
    disc: int | None = None
    """Counted from 1 at the tower end."""
    disc_count: int | None = None
    location: str = ""
    """A description, such as "21 m up, north side: disc 3 of 9"."""
    captured: str | None = None
    """The time of its first photo, in ISO 8601."""
    first_seen: str | None = None
    due: str | None = None
    change: ChangeKind | None = None
    previous_crop: str | None = None
    suggested_merges: list[str] = []
    """The ids of the findings that may be the same defect, the most likely first."""
    circuit: str = ""
    phase: str = ""
    action: str = ""
    reviewer: str = ""
    decided_at: str = ""


class PhotoSummary(msgspec.Struct, kw_only=True):
    """The status of one photo or video frame."""

    id: str
    path: str
    time: float | None
    width: int | None
    height: int | None
    error: str | None
    status: PhotoStatus
    reasons: list[str]
    """Why the status is `not_judged` or, for `defect`, why further defects may be undetected."""
    site: str | None
    reviewed: bool
    """True if a reviewer checked the whole photo and it has no open finding."""
    finding_ids: list[str]
    objects: list[Detection]
    """Insulator strings and healthy states, detected or added by a reviewer."""
    borderline_detections: list[Detection]
    captured: str | None
    position: Position | None
    """The camera's."""
    companion_ids: tuple[str, ...]
    """The other frames of its shutter press."""
    blocks_site: bool
    """Whether it keeps `site` or `candidate_sites` from being `clear`, other than by a finding."""
    candidate_sites: list[str]
    mark: str | None
    is_pending: bool

    @property
    def title(self) -> str:
        """`path` and, for a video frame, `time` in minutes and seconds."""
        if self.time is None:
            return self.path
        return f"{self.path} at {int(self.time // 60)}:{self.time % 60:04.1f}"


class StringSummary(msgspec.Struct, kw_only=True):
    """An insulator string that was matched across photos."""

    id: str
    position: Position | None
    height: float | None
    ends: tuple[Point3, Point3] | None
    """In meters from the site's position; None if its photos do not fix its distance."""
    location: str
    disc_count: int | None
    status: Literal["defect", "clear", "not_judged"]
    is_judged: bool
    """Whether the first of `views` meets every condition for `clear`."""
    views: list[ProjectedView]
    """Its boxes, the best first."""
    finding_ids: list[str]


class SiteSummary(msgspec.Struct, kw_only=True):
    """The status of a registered tower or, without a register, of a cluster of photos."""

    name: str
    line: str
    position: Position
    status: SiteStatus
    reason: str
    """A description of the gaps in its coverage; empty if there are none."""
    photo_ids: list[str]
    finding_ids: list[str]
    """The findings that are not rejected, most severe first."""
    strings: list[StringSummary]
    refly: list[str]
    """One sentence for each thing that closes a gap in its coverage."""
    blocking_photo_ids: list[str]
    """Includes the photos of no tower, or of another, that may show it."""
    pending_count: int
    attributes: dict[str, str]
    """The register's other columns."""
    sign_off: TowerSignOff | None
    needs_review: bool


class Change(msgspec.Struct, kw_only=True):
    """What became of a defect between the previous flight and this one."""

    id: str
    site: str | None
    label: str
    change: ChangeKind
    first_seen: str | None
    location: str
    previous_crop: str | None
    current_view: ProjectedView | None
    """The defect now or, for `not_seen` and `repaired`, the judged view of its string."""
