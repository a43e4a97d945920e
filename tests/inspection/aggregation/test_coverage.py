import pytest
from msgspec.structs import replace

from insulens.inspection.aggregation.flight import LocatedPhoto
from insulens.inspection.aggregation.flight import build_flight as locate_flight
from insulens.inspection.storage.decisions import PhotoMark, TowerAssignment
from insulens.inspection.storage.records import Observation
from insulens.media.cameras import CameraInfo
from tests.inspection.aggregation.factories import (
    aggregate_flight,
    build_flight,
    build_tower,
    fail_strings,
)


def get_site(flight, *decisions):
    return aggregate_flight(flight, *decisions).sites[0]


def add_photo(flight, name, observation):
    photos = [*flight.photos.values(), LocatedPhoto(name, f"{name}.jpg", "", observation)]
    return locate_flight(flight.run, photos)


def test_blurred_photo_of_judged_strings_does_not_block_tower():
    flight = build_flight(build_tower())
    fail_strings(flight, "0-2", range(3))
    result = aggregate_flight(flight)
    assert (result.photos["0-2"].status, result.sites[0].status) == ("not_judged", "clear")
    assert [string.disc_count for string in result.sites[0].strings] == [9, 9, 9]


def test_string_that_fails_in_every_photo_is_listed_for_refly():
    flight = build_flight(build_tower())
    for photo_id in flight.photos:
        fail_strings(flight, photo_id, [1], "dark")
        flight.photos[photo_id].observation.reasons = []  # A secondary string has a tolerance.
    site = get_site(flight)
    assert (site.status, site.reason) == ("incomplete", "1 of 3 strings not judged")
    assert site.refly[0].startswith("Review or retake the string 21 m up, south side (too dark")


@pytest.mark.parametrize("reason", ["doubtful", "limit", "no_string", "weak_model"])
def test_reason_that_other_views_cannot_exclude_blocks_tower(reason):
    flight = build_flight(build_tower())
    fail_strings(flight, "0-2", [0], reason)
    site = get_site(flight)
    assert (site.status, site.blocking_photo_ids) == ("incomplete", ["0-2"])


def test_blurred_string_that_matches_no_other_photo_blocks_tower():
    flight = build_flight(build_tower())
    strings = flight.photos["0-2"].observation.strings
    strings.append(replace(strings[0], box=(3300, 1500, 3360, 1800)))
    fail_strings(flight, "0-2", [3])
    assert get_site(flight).status == "incomplete"


@pytest.mark.parametrize(("string_count", "expected"), [(3, "clear"), (6, "incomplete")])
def test_expected_string_count_must_be_located(string_count, expected):
    assert get_site(build_flight(build_tower(), string_count=string_count)).status == expected


@pytest.mark.parametrize("error", [None, "empty file"])
def test_unplaced_file_blocks_tower_until_it_is_set_aside_or_judged_there(error):
    flight = add_photo(build_flight(build_tower()), "extra", Observation(digest="x", error=error))
    assert get_site(flight).blocking_photo_ids == ["extra"]
    assert get_site(flight).status == "incomplete"
    assert get_site(flight, PhotoMark("x", "no_insulator")).status == "clear"
    assert get_site(flight, TowerAssignment("x", "T0")).status == (
        "incomplete" if error else "clear"
    )


def test_tower_whose_photos_are_all_set_aside_is_not_clear():
    flight = build_flight(build_tower())
    marks = [PhotoMark(x.observation.image_id, "no_insulator") for x in flight.photos.values()]
    assert get_site(flight, *marks).reason == "no photo shows a string"


@pytest.mark.parametrize(
    ("lens", "reason", "delay", "expected"),
    [
        ("thermal", "thermal", 0, "clear"),
        ("thermal", "thermal", 5, "incomplete"),
        ("wide", "no_string", 0, "clear"),
        ("wide", "doubtful", 0, "incomplete"),
    ],
)
def test_capture_is_judged_on_its_best_visible_frame(lens, reason, delay, expected):
    flight = build_flight(build_tower())
    zoom = flight.photos["0-0"].observation
    zoom.camera = CameraInfo(lens="zoom")
    companion = replace(
        zoom, digest="x", strings=[], reasons=[reason], camera=CameraInfo(lens=lens)
    )
    companion.captured = f"2026-04-14T00:00:{delay:02}"
    assert get_site(add_photo(flight, "companion", companion)).status == expected
