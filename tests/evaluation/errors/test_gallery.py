import csv

import pytest

from insulens import evaluate
from insulens.data.io.writer import write_dataset
from tests.evaluation.fakes import CLASSES, create_photo, write_fake_model
from tests.server.browser import launch_browser


@pytest.fixture(scope="module")
def evaluation_output(tmp_path_factory):
    """Of 20 breakage labels, one has no defect, one is misplaced, and two more are missing."""
    directory = tmp_path_factory.mktemp("gallery")
    photos = [create_photo(index, index != 0, index < 20) for index in range(22)]
    photos[1][0].boxes[1] += (12, 0, 12, 0)
    write_dataset(directory / "data", CLASSES, [("val", *photo) for photo in photos])
    for kind, suffix in ("images", "png"), ("labels", "txt"):
        path = directory / "data" / kind / "val" / f"021.{suffix}"
        path.rename(path.with_stem("=<i>"))
    model, output_directory = write_fake_model(directory / "model.onnx"), directory / "out"
    return evaluate(directory / "data", model=model, out=output_directory), output_directory


def test_label_errors_are_listed_worst_first(evaluation_output):
    evaluation, directory = evaluation_output
    rows = csv.DictReader((directory / "label-errors.csv").read_text("utf-8-sig").splitlines())
    assert [(row["photo"][11:], row["kind"], row["label_issue"]) for row in rows] == [
        ("000.png", "missed", "the box may contain no such object"),
        ("001.png", "poor_outline", "the label's box may be misplaced"),
        ("020.png", "false", "a label may be missing"),
        ("=<i>.png", "false", "a label may be missing"),
    ]
    errors = evaluation.errors["breakage"]
    assert [metrics.count for metrics in errors.values()] == [1, 2, 0, 1, 0]
    assert errors["missed"].ap50_cost == pytest.approx(0.045, abs=0.01)
    assert evaluation.errors["flashover"]["missed"].ap50_cost is None


def test_gallery_filters_by_class_and_kind(evaluation_output):
    with launch_browser() as browser:
        page = browser.new_page()
        page.goto((evaluation_output[1] / "errors.html").as_uri())
        figures = page.locator("figure:visible")
        assert (figures.count(), page.locator("i").count()) == (4, 0)
        assert figures.first.locator("img").evaluate("image => image.naturalWidth") == 400
        page.get_by_label("false").check()
        assert figures.locator("small").all_inner_texts()[1:] == ["images/val/=<i>.png"]
        page.get_by_label("insulator").check()
        assert figures.count() == 0
