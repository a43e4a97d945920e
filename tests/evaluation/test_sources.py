from dataclasses import replace
from pathlib import Path

import pytest

from insulens import evaluate
from insulens.data.io.writer import write_dataset
from insulens.evaluation.sources import assign_sources
from tests.evaluation.fakes import CLASSES, create_photo, write_fake_model


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("a/x1 a/y1 b/x2 b/y2", "a a b b"),
        ("a/1/x a/2/x b/1/x b/2/x", "a a b b"),
        ("grid_drop_1 grid_drop_2 DJI0001 DJI_0002_W", "grid_drop* grid_drop* DJI* DJI*"),
        ("uav_a_1 uav_b_2 0001 0002", "uav* uav* other other"),
        ("DJI_1 DJI_2 DJI_3 DJI_4", ""),
        ("a1f3 b7e0 c9d2 d4c4", ""),
    ],
)
def test_sources_are_directories_or_name_prefixes(names, expected):
    paths = [Path("/data", f"{name}.jpg") for name in names.split()]
    assert (assign_sources(paths) or []) == expected.split()


def test_sources_are_scored_separately(tmp_path):
    items = []
    for index, prefix in enumerate(["easy", "easy", "hard", "hard"]):
        sample, pixels = create_photo(index, has_defect=prefix == "easy")
        items.append(("val", replace(sample, path=Path(f"{prefix}_{index}.png")), pixels))
    write_dataset(tmp_path / "data", CLASSES, items)
    sources = evaluate(tmp_path / "data", model=write_fake_model(tmp_path / "model.onnx")).sources
    assert {name: (item.photos, item.map50) for name, item in sources.items()} == {
        "easy*": (2, 1),
        "hard*": (2, 0.5),
    }
