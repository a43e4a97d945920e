"""The decisions that the review page can submit. The JSON key `type` selects the class."""

import math

import msgspec

from insulens.core.boxes import Rect
from insulens.inspection.review.session import ReviewSession
from insulens.inspection.storage.decisions import PhotoVerdict, Verdict
from insulens.system.errors import InsulensError


class _Action(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    reviewer: str = ""


class UpdateFinding(_Action, tag="update_finding"):
    finding: str
    verdict: Verdict | None = None
    label: str | None = None
    severity: str | None = None
    comment: str | None = None
    circuit: str | None = None
    phase: str | None = None
    action: str | None = None


class Merge(_Action, tag="merge"):
    finding: str
    other: str


class Split(_Action, tag="split"):
    finding: str
    photo: str


class Draw(_Action, tag="draw"):
    photo: str
    box: Rect
    label: str


class MoveBox(_Action, tag="move_box"):
    finding: str
    photo: str
    box: Rect


class UpdateObject(_Action, tag="update_object"):
    photo: str
    current_box: Rect
    box: Rect | None = None
    label: str | None = None


class DeleteObject(_Action, tag="delete_object"):
    photo: str
    current_box: Rect


class MarkReviewed(_Action, tag="mark_reviewed"):
    photo: str
    is_reviewed: bool


class MarkPhotos(_Action, tag="mark_photos"):
    photos: list[str]
    mark: PhotoVerdict | None


class AssignPhotos(_Action, tag="assign_photos"):
    photos: list[str]
    tower: str | None


class SignOff(_Action, tag="sign_off"):
    tower: str
    is_signed: bool


class MarkRepaired(_Action, tag="mark_repaired"):
    finding: str
    is_repaired: bool


class Undo(_Action, tag="undo"):
    pass


type Action = (
    UpdateFinding
    | Merge
    | Split
    | Draw
    | MoveBox
    | UpdateObject
    | DeleteObject
    | MarkReviewed
    | MarkPhotos
    | AssignPhotos
    | SignOff
    | MarkRepaired
    | Undo
)
ACTION_DECODER: msgspec.json.Decoder[Action] = msgspec.json.Decoder(Action)


def apply_action(session: ReviewSession, action: Action) -> dict[str, object]:
    """Apply `action`. Return the id of the finding that it creates, or the undone decision."""
    reviewer, finding_id = action.reviewer, None
    match action:
        case UpdateFinding():
            fields = msgspec.structs.asdict(action)
            session.update_finding(fields.pop("finding"), **fields)
        case Merge(finding, other):
            session.merge_findings(finding, other, reviewer=reviewer)
        case Split(finding, photo):
            finding_id = session.split_finding(finding, photo, reviewer=reviewer)
        case Draw(photo, box, label):
            finding_id = session.add_annotation(photo, box, label, reviewer=reviewer)
        case MoveBox(finding, photo, box):
            session.move_finding_box(finding, photo, box, reviewer=reviewer)
        case UpdateObject(photo, current_box, box, label):
            index = _find_object_index(session, photo, current_box)
            finding_id = session.update_object(
                photo, index, box=box, label=label, reviewer=reviewer
            )
        case DeleteObject(photo, current_box):
            index = _find_object_index(session, photo, current_box)
            session.delete_object(photo, index, reviewer=reviewer)
        case MarkReviewed(photo, is_reviewed):
            session.mark_reviewed(photo, is_reviewed, reviewer=reviewer)
        case MarkPhotos(photos, mark):
            session.mark_photos(photos, mark, reviewer=reviewer)
        case AssignPhotos(photos, tower):
            session.assign_photos(photos, tower, reviewer=reviewer)
        case SignOff(tower, is_signed):
            session.sign_off_tower(tower, is_signed, reviewer=reviewer)
        case MarkRepaired(finding, is_repaired):
            session.mark_repaired(finding, is_repaired, reviewer=reviewer)
        case Undo():
            undone = session.undo_last_decision()
            return {"undone": undone and undone._asdict()}
    return {"finding_id": finding_id}


def _find_object_index(session: ReviewSession, photo_id: str, box: Rect) -> int:
    """The page identifies an object by its box, because an edit changes the objects' order."""
    photo = session.result.photos.get(photo_id)
    for index, item in enumerate(photo.objects if photo else []):
        if math.dist(item.box, box) < 0.5:
            return index
    raise InsulensError("that box has been changed or deleted: select it again")
