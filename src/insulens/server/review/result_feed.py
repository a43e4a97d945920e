"""An inspection result as incremental updates, so that a decision transfers only what changed."""

import threading
import uuid
from collections import Counter
from collections.abc import Mapping

import msgspec

from insulens.inspection.aggregation.result import InspectionResult
from insulens.inspection.review.session import ReviewSession


class InspectionSummary(msgspec.Struct, kw_only=True):
    """The counts that the pages display for an inspection."""

    photo_count: int
    pending_count: int
    """Photos that are not processed yet."""
    unreadable_count: int
    unassigned_count: int
    """Processed photos that match no tower."""
    tower_count: int
    """Towers with at least one photo."""
    remaining_tower_count: int
    tower_status_counts: dict[str, int]
    open_finding_count: int
    confirmed_finding_count: int
    capture_range: tuple[str, str] | None


class CollectionUpdate(msgspec.Struct):
    changed: list[object]
    removed_ids: list[str]


class ResultUpdate(msgspec.Struct):
    revision: str
    """The value of `since` for the next request."""
    is_complete: bool
    """True if `collections` has every item, so that the client must discard its other items."""
    collections: dict[str, CollectionUpdate]
    metadata: dict[str, object] = {}


class ResultFeed:
    """Records the revision in which each tower, finding, photo and change was last modified."""

    def __init__(self, session: ReviewSession) -> None:
        self._session, self._lock = session, threading.Lock()
        # A revision from before a restart of the server has another prefix.
        self._revision_prefix, self._revision_number = uuid.uuid4().hex, 0
        self._result: InspectionResult | None = None
        self._collections: dict[str, Mapping[str, object]] = {}
        self._item_revisions: dict[str, dict[str, int]] = {}

    def get_update(self, since: str) -> tuple[ResultUpdate, InspectionResult]:
        """Return the changes after the revision `since`, or all items if it is unknown."""
        with self._lock:
            if (result := self._session.result) is not self._result:
                self._record_changes(result)
            prefix, _, number = since.partition("-")
            is_complete = not (prefix == self._revision_prefix and number.isdecimal())
            since_number = 0 if is_complete else int(number)
            collections = {}
            for name, items in self._collections.items():
                revisions = self._item_revisions[name]
                new_ids = {key for key, revision in revisions.items() if revision > since_number}
                changed = [item for key, item in items.items() if key in new_ids]
                collections[name] = CollectionUpdate(changed, list(new_ids - items.keys()))
            revision = f"{self._revision_prefix}-{self._revision_number}"
            return ResultUpdate(revision, is_complete, collections), result

    def _record_changes(self, result: InspectionResult) -> None:
        collections: dict[str, Mapping[str, object]] = {
            "towers": {site.name: site for site in result.sites},
            "findings": result.findings,
            "photos": result.photos,
            "changes": {change.id: change for change in result.changes},
        }
        self._revision_number += 1
        for name, items in collections.items():
            old_items = self._collections.get(name, {})
            revisions = self._item_revisions.setdefault(name, {})
            for key in items.keys() | old_items.keys():
                if items.get(key) != old_items.get(key):
                    revisions[key] = self._revision_number
        self._result, self._collections = result, collections


def summarize_result(result: InspectionResult) -> InspectionSummary:
    photos = [photo for photo in result.photos.values() if not photo.is_pending]
    verdict_counts = Counter(finding.verdict for finding in result.findings.values())
    return InspectionSummary(
        photo_count=len(result.photos),
        pending_count=len(result.photos) - len(photos),
        unreadable_count=len(result.unreadable),
        unassigned_count=sum(photo.site is None for photo in photos),
        tower_count=sum(bool(site.photo_ids) for site in result.sites),
        remaining_tower_count=sum(site.needs_review for site in result.sites),
        tower_status_counts=dict(Counter(site.status for site in result.sites)),
        open_finding_count=verdict_counts["open"],
        confirmed_finding_count=verdict_counts["confirmed"],
        capture_range=result.capture_range,
    )
