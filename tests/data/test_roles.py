from pathlib import Path

import pytest

from insulens.data.dataset import Dataset
from insulens.data.roles import resolve_roles
from insulens.system.errors import InsulensError
from tests.data.factories import ROW, write_yolo_dataset
from tests.evaluation.factories import build_sample
from tests.evaluation.fakes import run_command

LEFT, RIGHT = (0, 0, 100, 300), (300, 0, 400, 300)
IN_LEFT, IN_RIGHT = (10, 10, 40, 40), (310, 10, 340, 40)
DISCS = [("x", (5, 50 * index, 95, 50 * index + 45)) for index in range(5)]


def resolve_photo_roles(annotations, overrides=None):
    labels, boxes = zip(*annotations, strict=True)
    dataset = Dataset(
        Path(), tuple(dict.fromkeys(labels)), {"train": [build_sample(boxes, labels)]}
    )
    return " ".join(resolve_roles(dataset, overrides, "--role {}=ROLE").values())


@pytest.mark.parametrize(
    ("names", "boxes", "expected"),
    [
        (
            "insulator_pin insulator_disc defect_pin defect_disc",
            [LEFT, RIGHT, IN_LEFT, IN_RIGHT],
            "string string defect defect",
        ),
        ("insulator_pin defect_pin", [LEFT, RIGHT], "healthy defect"),
        ("insulator breakage string_drop", [LEFT, IN_LEFT, IN_RIGHT], "string defect defect"),
        ("0 1", [LEFT, IN_LEFT], "string defect"),
        ("zc ps xyz", [LEFT, RIGHT, (500, 0, 600, 90)], "healthy defect defect"),
        ("Glass-Insulators BrokenInsulator", [LEFT, IN_LEFT], "string defect"),
        ("insulator no_damage undamaged", [LEFT, IN_LEFT, IN_RIGHT], "string healthy healthy"),
        ("绝缘子 绝缘子破损", [LEFT, IN_LEFT], "string defect"),
        ("glass chip", [LEFT, IN_LEFT], "string defect"),
        ("insulator damper", [LEFT, RIGHT], "string healthy"),
        ("string disc crack", [LEFT, DISCS[0][1], IN_LEFT], "string healthy defect"),
    ],
)
def test_roles_follow_names_and_containment(names, boxes, expected):
    assert resolve_photo_roles(zip(names.split(), boxes, strict=True)) == expected


@pytest.mark.parametrize(
    "annotations",
    [
        [("x", LEFT), ("y", RIGHT)],
        [("insulator", LEFT), *DISCS],
        [("x", LEFT), ("crack", IN_LEFT), ("crack", IN_RIGHT), ("crack", (500, 0, 520, 20))],
    ],
)
def test_ambiguous_role_requires_override(annotations):
    with pytest.raises(InsulensError, match="--role x=ROLE"):
        resolve_photo_roles(annotations)
    assert "healthy" in resolve_photo_roles(annotations, {"x": "healthy"})


def test_train_stops_before_writing_if_roles_are_ambiguous(tmp_path):
    data = write_yolo_dataset(tmp_path / "data", {"train/a": ROW}, "[pin, disc]")
    result = run_command("train", data, "--out", tmp_path / "run")
    assert (result.exit_code, (tmp_path / "run").exists()) == (2, False)
    assert "--set roles.pin=ROLE --set roles.disc=ROLE" in result.stderr
