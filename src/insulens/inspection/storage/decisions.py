"""Review decisions. They refer to image regions, not detections, so they survive a model change.

The tags and encoded field names are stored in inspection.sqlite.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

import msgspec

from insulens.core.boxes import Rect
from insulens.core.records import Detection

type Verdict = Literal["open", "confirmed", "rejected"]
type PhotoVerdict = Literal["healthy", "no_insulator", "retake"]

_REGION_FIELDS = ("verdict", "label", "severity", "comment", "circuit", "phase", "action")


class ImageRegion(msgspec.Struct, frozen=True, cache_hash=True):
    """A box in an image, with its initial class.

    A finding's id is a hash of this struct's JSON, so the keys and their order must not change.
    """

    image_id: str = msgspec.field(name="picture")
    box: Rect
    label: str


class BaseDecision(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, tag=True):
    """The fields of every decision. A subclass's name is its stored tag unless it sets `tag`."""

    reviewer: str = ""
    decided_at: str = ""
    """ISO 8601, with the UTC offset."""


class FindingDecision(BaseDecision, frozen=True, tag="Judgement"):
    """States that `regions` show one object, and applies each field that is not None to them."""

    regions: list[ImageRegion] = msgspec.field(name="places")
    verdict: Verdict | None = None
    label: str | None = None
    severity: str | None = None
    comment: str | None = None
    circuit: str | None = None
    phase: str | None = None
    action: str | None = None


class BoxEdit(BaseDecision, frozen=True):
    """Moves or resizes `region` to `box`. The region still identifies the object."""

    region: ImageRegion
    box: Rect


class FindingSplit(BaseDecision, frozen=True):
    """States that `regions` show another object than `remaining_regions`, and reopens them."""

    regions: list[ImageRegion]
    remaining_regions: list[ImageRegion]


class FullReview(BaseDecision, frozen=True):
    """States that a reviewer checked a whole image, or revokes that if `is_reviewed` is False."""

    image_id: str = msgspec.field(name="picture")
    objects: list[Detection]
    """The insulator strings and healthy states that the model had detected at that time."""
    is_reviewed: bool = msgspec.field(default=True, name="done")


class PhotoMark(BaseDecision, frozen=True):
    """A reviewer's verdict on a whole image. None revokes an earlier one."""

    image_id: str
    mark: PhotoVerdict | None


class TowerAssignment(BaseDecision, frozen=True):
    """Assigns an image to `tower`. None restores the automatic assignment."""

    image_id: str
    tower: str | None


class TowerSignOff(BaseDecision, frozen=True):
    """States that the strings in `image_ids` were checked, or revokes that."""

    tower: str
    image_ids: list[str]
    is_signed: bool = True


class RepairDecision(BaseDecision, frozen=True):
    """States whether a finding of the previous flight has been repaired."""

    finding_id: str
    is_repaired: bool = True


type Decision = (
    FindingDecision
    | BoxEdit
    | FindingSplit
    | FullReview
    | PhotoMark
    | TowerAssignment
    | TowerSignOff
    | RepairDecision
)


@dataclass(slots=True)
class RegionState:
    """The combined effect of all decisions on one `ImageRegion`."""

    label: str
    verdict: Verdict = "open"
    severity: str | None = None
    comment: str = ""
    circuit: str = ""
    phase: str = ""
    action: str = ""
    reviewer: str = ""
    decided_at: str = ""
    box: Rect | None = None
    """The box after a `BoxEdit`; None if it is still the region's."""


@dataclass(slots=True)
class ReviewState:
    """The combined effect of a sequence of decisions."""

    region_states: dict[str, dict[ImageRegion, RegionState]] = field(
        default_factory=lambda: defaultdict(dict)
    )
    """Keyed by image id, then by region."""
    region_groups: list[list[ImageRegion]] = field(default_factory=list)
    """The regions in each group show the same object. Groups may overlap."""
    split_regions: set[ImageRegion] = field(default_factory=set)
    """The regions that a reviewer has split from a finding."""
    full_reviews: dict[str, FullReview] = field(default_factory=dict)
    """Keyed by image id."""
    photo_marks: dict[str, PhotoVerdict] = field(default_factory=dict)
    """Keyed by image id."""
    tower_assignments: dict[str, str] = field(default_factory=dict)
    """The tower's name by image id."""
    sign_offs: dict[str, TowerSignOff] = field(default_factory=dict)
    """Keyed by the tower's name."""
    repaired_ids: set[str] = field(default_factory=set)

    def get_region_state(self, region: ImageRegion) -> RegionState | None:
        """Return the state of `region`, or None if no decision refers to it."""
        return self.region_states.get(region.image_id, {}).get(region)

    def get_sign_off(self, tower: str, image_ids: Iterable[str]) -> TowerSignOff | None:
        """Return the sign-off of `tower` if it covers all of `image_ids`, and None otherwise."""
        sign_off = self.sign_offs.get(tower)
        return sign_off if sign_off and set(sign_off.image_ids).issuperset(image_ids) else None

    def apply_decision(self, decision: Decision) -> None:
        match decision:
            case FindingDecision():
                self._apply_finding_decision(decision)
            case BoxEdit():
                self._ensure_region_state(decision.region).box = decision.box
            case FindingSplit():
                self._apply_split(decision)
            case FullReview():
                full_review = decision if decision.is_reviewed else None
                _set_or_remove(self.full_reviews, decision.image_id, full_review)
            case PhotoMark():
                _set_or_remove(self.photo_marks, decision.image_id, decision.mark)
            case TowerAssignment():
                _set_or_remove(self.tower_assignments, decision.image_id, decision.tower)
            case TowerSignOff():
                sign_off = decision if decision.is_signed else None
                _set_or_remove(self.sign_offs, decision.tower, sign_off)
            case RepairDecision(is_repaired=True):
                self.repaired_ids.add(decision.finding_id)
            case RepairDecision():
                self.repaired_ids.discard(decision.finding_id)

    def _apply_finding_decision(self, decision: FindingDecision) -> None:
        self.region_groups.append(decision.regions)
        values = [
            (name, value)
            for name in _REGION_FIELDS
            if (value := getattr(decision, name)) is not None
        ]
        for region in decision.regions:
            state = self._ensure_region_state(region)
            for name, value in values:
                setattr(state, name, value)
            # A later comment or merge must not take the credit for the verdict.
            if decision.verdict is not None or not state.decided_at:
                state.reviewer, state.decided_at = decision.reviewer, decision.decided_at

    def _apply_split(self, split: FindingSplit) -> None:
        split_regions = set(split.regions)
        self.split_regions |= split_regions
        groups = (
            group
            if split_regions.isdisjoint(group)
            else [region for region in group if region not in split_regions]
            for group in self.region_groups
        )
        # Earlier groups may have been connected only through the split regions.
        self.region_groups = [*filter(None, groups), split.remaining_regions, split.regions]
        for region in split.remaining_regions:
            self._ensure_region_state(region)
        for region in split.regions:
            state = self._ensure_region_state(region)
            self.region_states[region.image_id][region] = RegionState(state.label, box=state.box)

    def _ensure_region_state(self, region: ImageRegion) -> RegionState:
        image_states = self.region_states[region.image_id]
        if (state := image_states.get(region)) is None:
            state = image_states[region] = RegionState(region.label)
        return state


def replay_decisions(decisions: Iterable[Decision]) -> ReviewState:
    """Apply `decisions` in order to an empty `ReviewState` and return it."""
    state = ReviewState()
    for decision in decisions:
        state.apply_decision(decision)
    return state


def list_image_ids(decision: Decision) -> list[str]:
    """Return the ids of the images that `decision` refers to."""
    match decision:
        case FindingDecision() | FindingSplit():
            return [region.image_id for region in decision.regions]
        case BoxEdit():
            return [decision.region.image_id]
        case TowerSignOff():
            return decision.image_ids
        case RepairDecision():
            return []
    return [decision.image_id]


def _set_or_remove[Value](mapping: dict[str, Value], key: str, value: Value | None) -> None:
    if value is None:
        mapping.pop(key, None)
    else:
        mapping[key] = value
