"""Random sequences of runs, decisions, file changes and kills, checked against a simple model."""

import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule
from PIL import ExifTags, Image

from insulens.inspection.pipeline import inspect
from insulens.inspection.review.session import ReviewSession
from tests.inspection.factories import (
    BREAKAGE_COLOR,
    LEFT_BOX,
    RIGHT_BOX,
    build_position,
    render_scene,
    write_photo,
    write_register,
)
from tests.inspection.fakes import build_detector
from tests.inspection.fault_injection import run_process, run_until_killed
from tests.inspection.output_readers import read_csv_rows
from tests.inspection.review_helpers import add_star_rating

TOWER_COUNT = 4
# Few names, so that files often replace each other.
FILE_NAMES = st.sampled_from([f"card{card}/{index}.jpg" for card in (1, 2) for index in range(3)])
PHOTO_KINDS = st.sampled_from(["healthy", "healthy", "defective", "truncated"])
TOWER_INDICES = st.integers(0, TOWER_COUNT - 1)
SELECTORS = st.integers(0, 99)


@dataclass(frozen=True)
class ExpectedPhoto:
    capture_time: str
    tower: str
    kind: str


class InspectionMachine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.directory = Path(tempfile.mkdtemp())
        self.photo_directory = self.directory / "photos"
        self.output_directory = self.directory / "output"
        positions = {f"T{index}": build_position(300 * index, 0) for index in range(TOWER_COUNT)}
        self.register_path = write_register(self.directory / "towers.csv", positions)
        self.session = None
        self.photos_by_time, self.photos_by_path = {}, {}
        self.registered_photos = set()
        # Each is (finding id, photo, verdict), oldest first.
        self.decisions = []

    def teardown(self):
        if self.session:
            self.session.close()
        shutil.rmtree(self.directory)

    @initialize()
    def inspect_first_photos(self):
        for index, kind in enumerate(["defective", "healthy", "healthy"]):
            self.add_photo(f"card1/{index}.jpg", index, kind)
        self.run_inspection("", 0)
        self.session = ReviewSession(self.output_directory)

    @rule(name=FILE_NAMES, tower_index=TOWER_INDICES, kind=PHOTO_KINDS)
    def add_photo(self, name, tower_index, kind):
        index, path = len(self.photos_by_time), self.photo_directory / name
        rectangles = [] if kind == "healthy" else [(BREAKAGE_COLOR, LEFT_BOX)]
        pixels = render_scene(*rectangles, seed=index)
        write_photo(path, pixels, build_position(300 * tower_index, -20), 0)
        with Image.open(path) as image:
            exif = image.getexif()
        exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = (
            f"2026:05:01 10:{index:02}:00"
        )
        Image.fromarray(pixels).save(path, exif=exif, quality=95, subsampling=0)
        if kind == "truncated":
            path.write_bytes(path.read_bytes()[:9000])
        photo = ExpectedPhoto(f"2026-05-01T10:{index:02}:00", f"T{tower_index}", kind)
        self.photos_by_time[photo.capture_time] = self.photos_by_path[path] = photo

    @precondition(lambda self: self.photos_by_path)
    @rule(card=st.sampled_from(["", "card1", "card2"]), box_offset=st.integers(0, 1))
    def run_inspection(self, card, box_offset):
        directory = self.photo_directory / card
        if paths := [path for path in self.photos_by_path if path.is_relative_to(directory)]:
            detector = build_detector(box_offset=box_offset)
            inspect(directory, self.output_directory, towers=self.register_path, model=detector)
            self.registered_photos.update(self.photos_by_path[path] for path in paths)

    @precondition(lambda self: self.photos_by_path)
    @rule(operation_index=st.integers(0, 60))
    def kill_inspection(self, operation_index):
        paths = self.photo_directory, self.output_directory, self.register_path
        assert run_process(run_until_killed, *paths, operation_index) <= 0

    @precondition(lambda self: self.photos_by_path)
    @rule(
        selector=SELECTORS, name=FILE_NAMES, change=st.sampled_from(["rename", "retag", "delete"])
    )
    def change_file(self, selector, name, change):
        path = sorted(self.photos_by_path)[selector % len(self.photos_by_path)]
        if change == "retag":
            add_star_rating(path)
        elif change == "delete":
            path.unlink()
            del self.photos_by_path[path]
        else:
            (new_path := self.photo_directory / name).parent.mkdir(exist_ok=True)
            self.photos_by_path[path.replace(new_path)] = self.photos_by_path.pop(path)

    @rule(selector=SELECTORS, verdict=st.sampled_from(["confirmed", "rejected"]))
    def decide_finding(self, selector, verdict):
        findings = list(self.session.result.findings.values())
        finding = findings[selector % len(findings)]
        self.session.update_finding(finding.id, verdict=verdict)
        self.decisions.append(
            (finding.id, self.get_photo(finding.occurrences[0].photo_id), verdict)
        )

    @rule(selector=SELECTORS)
    def annotate_missed_defect(self, selector):
        available_photos = [
            photo
            for photo in self.session.result.flight.photos.values()
            if not photo.observation.error
            and self.photos_by_path.get(photo.source_path) == self.get_photo(photo.id)
        ]
        if available_photos:
            photo_id = available_photos[selector % len(available_photos)].id
            finding_id = self.session.add_annotation(photo_id, RIGHT_BOX, "flashover")
            self.decisions.append((finding_id, self.get_photo(photo_id), "confirmed"))

    @rule()
    def undo_decision(self):
        assert (self.session.undo_last_decision() is not None) == bool(self.decisions)
        del self.decisions[-1:]

    def get_photo(self, photo_id):
        return self.photos_by_time[self.session.result.flight.photos[photo_id].observation.captured]

    @invariant()
    def assert_no_photo_or_decision_is_lost(self):
        with ReviewSession(self.output_directory) as new_session:
            result = new_session.result
        stored_times = {photo.observation.captured for photo in result.flight.photos.values()}
        stored_photos = {self.photos_by_time[time] for time in stored_times}
        assert stored_photos >= self.registered_photos
        self.registered_photos = stored_photos  # A killed run may have added some.
        verdicts = {key: x.verdict for key, x in result.findings.items() if x.verdict != "open"}
        assert verdicts == {finding_id: verdict for finding_id, _, verdict in self.decisions}

        rejected_photos = {
            photo
            for finding_id, photo, _ in self.decisions
            if verdicts[finding_id] == "rejected"
            and result.findings[finding_id].label == "breakage"
        }
        blocked_towers = {
            photo.tower for photo in stored_photos - rejected_photos if photo.kind != "healthy"
        }
        blocked_towers |= {x.tower for key, x, _ in self.decisions if verdicts[key] == "confirmed"}
        blocked_towers |= {
            self.photos_by_time[photo.observation.captured].tower
            for photo in result.flight.photos.values()
            if photo.observation.is_pending
        }
        assert not blocked_towers & {site.name for site in result.sites if site.status == "clear"}

        if (path := self.output_directory / "findings.csv").exists():
            assert {row["id"]: row["review"] for row in read_csv_rows(path)} == {
                finding.id: finding.verdict for finding in result.active_findings
            }


TestInspection = InspectionMachine.TestCase
TestInspection.settings = settings(
    max_examples=12,
    stateful_step_count=25,
    derandomize=True,
    deadline=None,
    database=None,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)
