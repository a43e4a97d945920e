import numpy as np
import pytest

from insulens.data.io.loader import load_dataset
from insulens.inspection.aggregation.summaries import ProjectedView
from insulens.inspection.review.dataset_export import export_reviewed_photos, subtract_boxes
from insulens.inspection.review.session import ReviewSession
from insulens.system.errors import InsulensError
from tests.inspection.factories import LEFT_BOX, RIGHT_BOX, STRING_BOX
from tests.inspection.review_helpers import find_photo


@pytest.fixture
def session(output_directory):
    with ReviewSession(output_directory) as session:
        yield session


def export_samples(session, directory):
    photo_count = session.export_dataset(directory)
    samples = {sample.path.name: sample for sample in load_dataset(directory).get_split("train")}
    assert len(samples) == photo_count
    return samples


def rasterize_boxes(boxes, shape=(240, 320)):
    mask = np.zeros(shape, bool)
    for x1, y1, x2, y2 in np.round(boxes).astype(int):
        mask[y1:y2, x1:x2] = True
    return mask


def decide_findings(session, name, *verdicts):
    for finding_id, verdict in zip(find_photo(session, name).finding_ids, verdicts, strict=True):
        session.update_finding(finding_id, verdict=verdict)


def test_fully_reviewed_photo_has_no_ignore_regions(session, tmp_path):
    with pytest.raises(InsulensError, match="nothing has been reviewed"):
        session.export_dataset(tmp_path / "data")
    decide_findings(session, "a.jpg", "confirmed", "rejected")
    for name, is_reviewed in ("a.jpg", True), ("d.jpg", True), ("c.jpg", True), ("c.jpg", False):
        session.mark_reviewed(find_photo(session, name).id, is_reviewed)
    samples = export_samples(session, tmp_path / "data")
    assert ("c.jpg" in samples, samples["a.jpg"].group) == (False, "T1")
    assert samples["a.jpg"].labels.tolist() == ["insulator", "breakage"]
    assert samples["a.jpg"].boxes[1] == pytest.approx(LEFT_BOX, abs=0.01)
    assert samples["d.jpg"].labels.tolist() == ["insulator"]


def test_decided_string_is_labelled_and_remainder_is_ignored(session, tmp_path):
    decide_findings(session, "a.jpg", "confirmed", "rejected")
    sample = export_samples(session, tmp_path / "data")["a.jpg"]
    assert sample.labels[~sample.crowd].tolist() == ["insulator", "breakage"]
    assert (rasterize_boxes(sample.boxes[sample.crowd]) == ~rasterize_boxes([STRING_BOX])).all()


def test_string_with_open_finding_is_ignored_except_for_decided_box(session, tmp_path):
    decide_findings(session, "a.jpg", "confirmed", "open")
    sample = export_samples(session, tmp_path / "data")["a.jpg"]
    assert sample.labels[~sample.crowd].tolist() == ["breakage"]
    is_ignored = rasterize_boxes(sample.boxes[sample.crowd])
    assert is_ignored[rasterize_boxes([RIGHT_BOX]) | ~rasterize_boxes([LEFT_BOX])].all()


def test_export_refuses_to_replace_corrected_labels(session, tmp_path):
    session.mark_reviewed(find_photo(session, "d.jpg").id)
    session.export_dataset(tmp_path / "data")
    (tmp_path / "data/labels/train/d.txt").write_text("1 .5 .5 .1 .1")
    with pytest.raises(InsulensError, match=r"d\.txt has been edited"):
        session.export_dataset(tmp_path / "data")


@pytest.mark.parametrize("seed", range(20))
def test_subtract_boxes_matches_rasterization(seed):
    corners = np.random.default_rng(seed).integers(-10, 50, (seed % 7, 2))
    holes = np.hstack(
        [corners, corners + np.random.default_rng(seed).integers(11, 30, corners.shape)]
    )
    regions = subtract_boxes((0, 0, 60, 40), list(map(tuple, holes.tolist())))
    assert (rasterize_boxes(regions, (40, 60)) == ~rasterize_boxes(holes.clip(0), (40, 60))).all()


def test_sign_off_labels_healthy_strings_of_tower(session, tmp_path):
    session.sign_off_tower("T2")
    session.mark_photos([find_photo(session, "e.jpg").id], "no_insulator")
    ((name, sample),) = export_samples(session, tmp_path / "data").items()
    assert (name, sample.labels[~sample.crowd].tolist()) == ("c.jpg", ["insulator"])
    assert (rasterize_boxes(sample.boxes[sample.crowd]) == ~rasterize_boxes([STRING_BOX])).all()


def test_undetected_view_of_defect_is_not_background(session, tmp_path):
    photo = find_photo(session, "d.jpg")
    session.mark_reviewed(photo.id)
    result = session.result
    result.active_findings[0].missed_views = [ProjectedView(photo.id, LEFT_BOX)]
    export_reviewed_photos(result, tmp_path / "data")
    (sample,) = load_dataset(tmp_path / "data").get_split("train")
    np.testing.assert_allclose(sample.boxes[sample.crowd], [LEFT_BOX], atol=0.01)
