from datetime import datetime

import msgspec
from msgspec.structs import replace

from insulens.inspection.aggregation.history import build_baseline
from insulens.inspection.geometry.baseline import Baseline
from insulens.inspection.storage.decisions import FindingDecision, RepairDecision
from tests.inspection.aggregation.factories import (
    aggregate_flight,
    build_flight,
    build_tower,
    fail_strings,
)

FIRST, SECOND, THIRD = ((index, 3, "string_drop") for index in range(3))


def build_next_flight(result, month, *defects):
    """The flight has another GPS error, and takes off 3 m lower than the first."""
    baseline = msgspec.json.decode(msgspec.json.encode(build_baseline(result)), type=Baseline)
    tower = build_tower(*defects, seed=month, height_offset=3)
    return build_flight(tower, start=datetime(2026, month, 1), previous=baseline)


def get_changes(result):
    return {change.id: change.change for change in result.changes}


def test_changes_follow_strings_and_keep_id_and_first_seen_date():
    april = aggregate_flight(build_flight(build_tower(FIRST, SECOND)))
    first_id, second_id = sorted(april.findings, key=lambda key: -april.findings[key].point[1])
    july = aggregate_flight(build_next_flight(april, 7, FIRST, THIRD))
    (third_id,) = july.findings.keys() - {first_id}
    assert get_changes(july) == {first_id: "still_open", second_id: "not_seen", third_id: "new"}
    assert july.findings[first_id].previous_crop.startswith("260414-0-")

    october = aggregate_flight(build_next_flight(july, 10, FIRST, SECOND, THIRD))
    assert {key: (x.change, x.first_seen) for key, x in october.findings.items()} == {
        first_id: ("still_open", "2026-04-14"),
        second_id: ("still_open", "2026-04-14"),
        third_id: ("still_open", "2026-07-01"),
    }


def test_other_disc_of_same_string_is_new():
    april = aggregate_flight(build_flight(build_tower(FIRST)))
    july = aggregate_flight(build_next_flight(april, 7, (0, 6, "string_drop")))
    assert sorted(get_changes(july).values()) == ["new", "not_seen"]


def test_defect_on_unjudged_or_unlocated_string_is_not_reflown():
    april = aggregate_flight(build_flight(build_tower(FIRST)))
    blurred_flight, unposed_flight = build_next_flight(april, 7), build_next_flight(april, 7)
    for photo_id, photo in unposed_flight.photos.items():
        fail_strings(blurred_flight, photo_id, [0])
        photo.observation.pose = replace(photo.observation.pose, altitude=None)
    for flight in (blurred_flight, unposed_flight):
        july = aggregate_flight(flight)
        assert get_changes(july) == dict.fromkeys(april.findings, "not_reflown")
        october = aggregate_flight(build_next_flight(july, 10, FIRST))
        assert get_changes(october) == dict.fromkeys(april.findings, "still_open")


def test_repaired_and_rejected_findings_leave_history():
    flight = build_flight(build_tower(FIRST, SECOND))
    rejected, kept = aggregate_flight(flight).findings.values()
    april = aggregate_flight(flight, FindingDecision(rejected.regions, "rejected"))
    july = aggregate_flight(build_next_flight(april, 7), RepairDecision(kept.id, True))
    assert get_changes(july) == {kept.id: "repaired"}
    assert build_baseline(july).findings == []


def test_same_photos_without_poses_are_still_open():
    def build_unposed_flight(previous=None):
        flight = build_flight(build_tower(FIRST), previous=previous)
        for photo in flight.photos.values():
            photo.observation.pose = None
        return flight

    first = aggregate_flight(build_unposed_flight())
    second = aggregate_flight(build_unposed_flight(build_baseline(first)))
    assert get_changes(second) == dict.fromkeys(first.findings, "still_open")
