"""A review session: reads an inspection and records a reviewer's decisions."""

from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import NamedTuple, Self

from msgspec.structs import replace

from insulens.core.boxes import Rect
from insulens.core.view import Frame
from insulens.inspection.aggregation.findings import Occurrence
from insulens.inspection.aggregation.result import InspectionResult
from insulens.inspection.reporting import outputs, source_images
from insulens.inspection.review import edits
from insulens.inspection.review.result_loader import ResultLoader, open_database
from insulens.inspection.storage.crops import get_crop_name
from insulens.inspection.storage.database import lock_output_directory, validate_inspection
from insulens.inspection.storage.decisions import (
    BoxEdit,
    Decision,
    FindingDecision,
    ImageRegion,
    PhotoVerdict,
    RepairDecision,
    Verdict,
    list_image_ids,
    replay_decisions,
)
from insulens.system.errors import InsulensError, UnreadableError


class UndoneDecision(NamedTuple):
    """What `ReviewSession.undo_last_decision` removed."""

    description: str
    photo_id: str | None
    site: str | None


class ReviewSession:
    """The inspection in `output_directory`, open for review, also while a run is in progress.

    Thread-safe. Each method that takes `reviewer` is one undo step, which is committed to disk
    before it returns. It deletes the derived files, and `write_outputs` restores them. An invalid
    argument raises `InsulensError`.
    """

    def __init__(self, output_directory: Path) -> None:
        validate_inspection(output_directory)
        self.output_directory = output_directory
        self._database = open_database(output_directory)
        self._loader = ResultLoader(self._database)
        self._lock = self._loader.lock
        try:
            self._loader.load_result()
        except InsulensError:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._database.close()

    @property
    def result(self) -> InspectionResult:
        """The current result, including changes by other processes and to severities.csv."""
        return self._loader.load_result()

    def update_finding(
        self,
        finding_id: str,
        *,
        verdict: Verdict | None = None,
        label: str | None = None,
        severity: str | None = None,
        comment: str | None = None,
        circuit: str | None = None,
        phase: str | None = None,
        action: str | None = None,
        reviewer: str = "",
    ) -> None:
        """Set each field that is not None, for all views of the finding."""
        with self._lock:
            result = self.result
            regions = edits.get_finding(result, finding_id).regions
            label = None if label is None else edits.normalize_label(result, label)
            fields = verdict, label, severity, comment, circuit, phase, action
            decision = FindingDecision(regions, *fields)
            edits.validate_finding_decision(result, decision)
            self._add_decisions([decision], reviewer)

    def merge_findings(self, finding_id: str, other_id: str, *, reviewer: str = "") -> None:
        """Record that two findings are one physical defect. The result keeps `finding_id`."""
        if finding_id == other_id:
            raise InsulensError(
                f"finding {finding_id} cannot be merged with itself: select another finding"
            )
        with self._lock:
            result = self.result
            finding, other = (edits.get_finding(result, key) for key in (finding_id, other_id))
            self._add_decisions([FindingDecision(finding.regions + other.regions)], reviewer)

    def split_finding(self, finding_id: str, photo_id: str, *, reviewer: str = "") -> str:
        """Make the finding's view in `photo_id` a separate, open finding, and return its id."""
        with self._lock:
            split = edits.build_split(edits.get_finding(self.result, finding_id), photo_id)
            self._add_decisions([split], reviewer)
            return self._find_finding_id(photo_id, split.regions[0]) or finding_id

    def move_finding_box(
        self, finding_id: str, photo_id: str, box: Rect, *, reviewer: str = ""
    ) -> None:
        """Replace the finding's box in `photo_id` with `box`, in photo pixels."""
        with self._lock:
            finding = edits.get_finding(self.result, finding_id)
            region = edits.get_occurrence(finding, photo_id).region
            box_edit = BoxEdit(region, edits.clip_box(edits.get_photo(self.result, photo_id), box))
            # A reviewed region is never grouped automatically, so its group is stored too.
            self._add_decisions([FindingDecision(finding.regions), box_edit], reviewer)

    def add_annotation(
        self, photo_id: str, box: Rect, label: str, *, reviewer: str = ""
    ) -> str | None:
        """Add a confirmed object that the model missed.

        Args:
            photo_id: The photo that shows the object.
            box: (x1, y1, x2, y2) in photo pixels. It is clipped to the photo.
            label: A class of the model, or a new defect class.
            reviewer: The reviewer's name.

        Returns:
            The id of the new finding, or None if `label` is not a defect class.
        """
        with self._lock:
            result = self.result
            photo, label = edits.get_photo(result, photo_id), edits.normalize_label(result, label)
            region = ImageRegion(photo.observation.image_id, edits.clip_box(photo, box), label)
            self._add_decisions([FindingDecision([region], "confirmed", label)], reviewer)
            return self._find_finding_id(photo_id, region)

    def update_object(
        self,
        photo_id: str,
        index: int,
        *,
        box: Rect | None = None,
        label: str | None = None,
        reviewer: str = "",
    ) -> str | None:
        """Move or relabel `PhotoSummary.objects[index]`. Return its id if it becomes a finding."""
        with self._lock:
            result, region = self.result, self._get_object_region(photo_id, index)
            photo = edits.get_photo(result, photo_id)
            self._add_decisions(
                edits.build_object_edit(result, photo, region, box, label), reviewer
            )
            return self._find_finding_id(photo_id, region)

    def delete_object(self, photo_id: str, index: int, *, reviewer: str = "") -> None:
        """Record that `PhotoSummary.objects[index]` is a false detection."""
        with self._lock:
            region = self._get_object_region(photo_id, index)
            self._add_decisions([FindingDecision([region], "rejected")], reviewer)

    def mark_reviewed(self, photo_id: str, reviewed: bool = True, *, reviewer: str = "") -> None:
        """Record that the whole photo was checked and has no unannotated defect, or revoke that."""
        with self._lock:
            self._add_decisions(
                [edits.build_full_review(self.result, photo_id, reviewed)], reviewer
            )

    def mark_photos(
        self, photo_ids: Sequence[str], mark: PhotoVerdict | None, *, reviewer: str = ""
    ) -> None:
        """Mark photos as `healthy`, `no_insulator` or `retake`. None removes their mark."""
        with self._lock:
            self._add_decisions(edits.build_photo_marks(self.result, photo_ids, mark), reviewer)

    def assign_photos(
        self, photo_ids: Sequence[str], tower_name: str | None, *, reviewer: str = ""
    ) -> None:
        """Assign photos to a tower. None restores their automatic assignment."""
        with self._lock:
            assignments = edits.build_assignments(self.result, photo_ids, tower_name)
            self._add_decisions(assignments, reviewer)

    def sign_off_tower(
        self, tower_name: str, is_signed: bool = True, *, reviewer: str = ""
    ) -> None:
        """Record that the strings in all current photos of the tower were checked."""
        with self._lock:
            sign_off = edits.build_sign_off(self.result, tower_name, is_signed)
            self._add_decisions([sign_off], reviewer)

    def mark_repaired(
        self, finding_id: str, is_repaired: bool = True, *, reviewer: str = ""
    ) -> None:
        """Record that a finding of the previous flight, which is now `not_seen`, is repaired."""
        with self._lock:
            changes = {change.id: change.change for change in self.result.changes}
            if changes.get(finding_id) not in ("not_seen", "repaired"):
                raise InsulensError(
                    f"finding {finding_id} cannot be marked as repaired: that requires a finding "
                    "of the previous flight whose string is now judged and does not show it"
                )
            self._add_decisions([RepairDecision(finding_id, is_repaired)], reviewer)

    def undo_last_decision(self) -> UndoneDecision | None:
        """Delete the newest undo step, except those on photos that are no longer in the inspection.

        Returns:
            What was removed, or None if nothing was.
        """
        with self._lock:
            result = self.result
            photo_ids = {x.observation.image_id: x.id for x in result.flight.photos.values()}
            for step_id, decisions in reversed(self._database.read_decision_steps().items()):
                image_ids = [key for decision in decisions for key in list_image_ids(decision)]
                photo_id = next((photo_ids[key] for key in image_ids if key in photo_ids), None)
                if photo_id or not image_ids:
                    with self._database.begin_transaction():
                        outputs.remove_outputs(self._database)
                        self._database.delete_decision_step(step_id)
                    site = self.result.photos[photo_id].site if photo_id else None
                    return UndoneDecision(edits.describe_decision(decisions[-1]), photo_id, site)
            return None

    def get_source_path(self, photo_id: str) -> Path:
        """Return the photo's file. Raise `UnreadableError` if it is missing or modified."""
        return source_images.verify_source_file(edits.get_photo(self.result, photo_id))

    def read_frame(self, photo_id: str, long_side: int | None = None) -> Frame:
        """Decode the photo. Raise `UnreadableError` if its file is missing or modified."""
        return source_images.read_source_frame(edits.get_photo(self.result, photo_id), long_side)

    def ensure_crop(self, occurrence: Occurrence) -> Path:
        """Return the path of the JPEG crop of `occurrence`, and write it if it is missing."""
        name = get_crop_name(occurrence.image_id, occurrence.box)
        if path := source_images.export_crop(self._database, name):
            return path
        photo = edits.get_photo(self.result, occurrence.photo_id)
        source_images.store_crops(self._database, photo, [occurrence.box])
        return self.ensure_previous_crop(name)

    def ensure_previous_crop(self, name: str) -> Path:
        """Return the path of the stored crop `name`, such as a `Finding.previous_crop`."""
        is_stored = self._database.read_crop(name) is not None
        if not (is_stored and (path := source_images.export_crop(self._database, name))):
            raise UnreadableError(f"the inspection has no crop named {name!r}")
        return path

    def write_outputs(self, *, discard_if_superseded: bool = False) -> list[str]:
        """Write the report and the tables; see `ResultLoader.write_outputs`.

        Returns:
            The names of the files that remain out of date, because another program has them open.
        """
        with lock_output_directory(self.output_directory):
            return self._loader.write_outputs(discard_if_superseded=discard_if_superseded)

    def write_work_order(self, *, include_open: bool = False) -> tuple[Path, Path]:
        """Write the work order of the confirmed defects, and return its XLSX and PDF paths."""
        from insulens.inspection.reporting.work_order import write_work_order

        return write_work_order(self._database, self.result, include_open)

    def export_dataset(self, dataset_directory: Path) -> int:
        """Write the reviewed photos to `dataset_directory` and return their count."""
        from insulens.inspection.review.dataset_export import export_reviewed_photos

        return export_reviewed_photos(self.result, dataset_directory)

    def _add_decisions(self, decisions: list[Decision], reviewer: str) -> None:
        edits.validate_length("reviewer's name", reviewer)
        if not decisions:
            raise InsulensError("there is nothing to change: select a photo, a box or a class")
        now = datetime.now().astimezone().isoformat(timespec="seconds")
        step = [replace(x, reviewer=reviewer.strip(), decided_at=now) for x in decisions]
        with self._database.begin_transaction():
            outputs.remove_outputs(self._database)
            self._database.add_decision_step(step)

    def _get_object_region(self, photo_id: str, index: int) -> ImageRegion:
        review_state = replay_decisions(self._database.read_decisions())
        return edits.get_object_region(self.result, review_state, photo_id, index)

    def _find_finding_id(self, photo_id: str, region: ImageRegion) -> str | None:
        result = self.result
        finding_ids = result.photos[photo_id].finding_ids
        return next((key for key in finding_ids if region in result.findings[key].regions), None)
