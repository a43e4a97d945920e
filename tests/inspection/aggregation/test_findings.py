import math

import pytest
from msgspec.structs import replace

from insulens.core.records import Detection
from insulens.inspection.aggregation import site_model
from insulens.inspection.storage.decisions import FindingDecision, FindingSplit, TowerAssignment
from insulens.media.geodesy import compute_offset
from tests.inspection.aggregation.factories import aggregate_flight, build_flight, build_tower

MISSING_DISC = (0, 3, "string_drop")


def list_findings(flight, *decisions):
    return list(aggregate_flight(flight, *decisions).findings.values())


def test_defect_in_five_photos_is_one_located_finding():
    tower = build_tower(MISSING_DISC)
    flight = build_flight(tower)
    (finding,) = list_findings(flight)
    assert finding.location == "21 m up, north side: disc 3 of 9"
    assert (finding.view_count, finding.expected_view_count) == (5, 5)
    assert (finding.position_source, finding.captured) == ("triangulated", "2026-04-14T00:00:00")
    assert (finding.severity, finding.due) == ("high", "2026-05-14")
    offset = compute_offset(flight.sites[0].position, finding.position)
    assert math.dist((*offset, finding.height), tower.defects[0].point) < 1.5


def test_three_missing_discs_of_one_string_are_separate_and_critical():
    defects = [(0, disc, "string_drop") for disc in (2, 4, 7)]
    findings = list_findings(build_flight(build_tower(*defects, (1, 4, "string_drop"))))
    assert sorted((x.severity, x.disc, x.view_count) for x in findings) == [
        *(("critical", disc, 5) for disc in (2, 4, 7)),
        ("high", 4, 5),
    ]


def test_defects_on_two_strings_without_common_photo_stay_separate():
    tower = build_tower(MISSING_DISC, (1, 3, "string_drop"), photo_count=6)
    for index, photo in enumerate(tower.photos):
        del photo.defects[index % 2]
    assert [finding.view_count for finding in list_findings(build_flight(tower))] == [3, 3]


def test_photos_without_pitch_give_one_finding_for_each_detection():
    flight = build_flight(build_tower(MISSING_DISC))
    for photo in flight.photos.values():
        photo.observation.pose = replace(photo.observation.pose, pitch=None)
    findings = list_findings(flight)
    assert len(findings) == 5
    assert {(x.position_source, x.height, x.disc, x.disc_count) for x in findings} == {
        ("tower", None, None, 9)
    }


def test_weak_detection_at_projected_point_is_occurrence_before_and_after_review():
    tower = build_tower(MISSING_DISC, (1, 5, "breakage"))
    for index, photo in enumerate(tower.photos):
        breakage = photo.defects.pop()
        photo.weak_defects = [breakage] if index == 0 else []
    tower.photos[1].weak_defects.append(tower.photos[1].defects.pop())
    missed_box = tower.photos[2].defects.pop()[0]
    flight = build_flight(tower)
    (finding,) = list_findings(flight)
    (confirmed,) = list_findings(flight, FindingDecision(finding.regions, "confirmed"))
    for actual in (finding, confirmed):
        assert (actual.id, actual.view_count, actual.expected_view_count) == (finding.id, 4, 5)
        assert [x.photo_id for x in actual.occurrences if x.is_weak] == ["0-1"]
        (view,) = actual.missed_views
        assert (view.photo_id, view.box) == ("0-2", pytest.approx(missed_box, abs=25))


def test_finding_in_one_of_five_views_is_kept_and_ranked_last():
    tower = build_tower((1, 5, "breakage"), (2, 5, "breakage"))
    for photo in tower.photos[1:]:
        del photo.defects[0]
    views = [(x.view_count, x.expected_view_count) for x in list_findings(build_flight(tower))]
    assert views == [(5, 5), (1, 5)]


def test_two_classes_on_one_disc_are_one_finding_with_more_severe_class():
    flight = build_flight(build_tower((0, 3, "flashover")))
    for photo in flight.photos.values():
        photo.observation.defects.append(
            Detection("breakage", 0.4, photo.observation.defects[0].box)
        )
    (finding,) = list_findings(flight)
    assert (finding.label, finding.other_labels, finding.view_count) == (
        "breakage",
        ["flashover"],
        5,
    )


def test_decisions_on_single_occurrences_do_not_spread():
    flight = build_flight(build_tower(MISSING_DISC))
    first, second, *_ = list_findings(flight)[0].regions
    decisions = FindingDecision([first], "rejected"), FindingDecision([second], "confirmed")
    findings = {finding.verdict: finding for finding in list_findings(flight, *decisions)}
    assert {verdict: x.view_count for verdict, x in findings.items()} == {
        "rejected": 1,
        "confirmed": 1,
        "open": 3,
    }
    assert findings["open"].suggested_merges == [findings["confirmed"].id]


def test_split_view_stays_separate_until_merged():
    flight = build_flight(build_tower(MISSING_DISC))
    (finding,) = list_findings(flight)
    split = FindingSplit(finding.regions[-1:], finding.regions[:-1])
    remainder, detached = list_findings(flight, split)
    assert (remainder.id, remainder.view_count, detached.view_count) == (finding.id, 4, 1)
    assert remainder.suggested_merges == detached.suggested_merges == []
    (merged,) = list_findings(flight, split, FindingDecision(finding.regions))
    assert (merged.id, merged.view_count, merged.location) == (finding.id, 5, finding.location)


def test_memoized_results_equal_fresh_ones_and_reuse_reconstruction(monkeypatch):
    towers = build_tower(MISSING_DISC), build_tower((1, 5, "breakage"), seed=1)
    flight = build_flight(*towers)
    first, second = list_findings(flight)
    decisions = [
        FindingDecision(first.regions, "rejected"),
        TowerAssignment(second.occurrences[0].image_id, "T0"),
        FindingDecision(first.regions + second.regions, "confirmed", comment="same"),
    ]
    for count in (1, 2, 3, 0):
        actual = aggregate_flight(flight, *decisions[:count])
        fresh_flight = build_flight(*towers)
        fresh_flight.geometry_cache.update(actual.geometry_cache)
        with monkeypatch.context() as patch:
            patch.setattr(site_model, "reconstruct_tower", lambda *_, **__: pytest.fail())
            expected = aggregate_flight(fresh_flight, *decisions[:count])
        assert (actual.findings, actual.photos, actual.sites) == (
            expected.findings,
            expected.photos,
            expected.sites,
        )


def test_closeups_of_two_tiers_are_not_joined_by_assuming_height_error():
    tower = build_tower((0, 3, "string_drop"), (2, 3, "string_drop"), photo_count=6)
    for index, photo in enumerate(tower.photos):
        tier = index // 3
        photo.string_boxes, photo.defects = [photo.string_boxes[2 * tier]], [photo.defects[tier]]
        photo.time += 600 * tier
    findings = list_findings(build_flight(tower))
    assert [finding.view_count for finding in findings] == [3, 3]


def test_photos_beyond_view_limit_keep_their_findings(monkeypatch):
    monkeypatch.setattr(site_model, "_MAX_VIEW_COUNT", 4)
    findings = list_findings(build_flight(build_tower(MISSING_DISC, photo_count=6)))
    assert [finding.view_count for finding in findings] == [4, 1, 1]
