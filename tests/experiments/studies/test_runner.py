import csv
import json
import shutil

import pytest

from insulens.config.presets import PRESETS, build_recipe
from insulens.data.scenes import write_scenes
from insulens.experiments import profiling
from insulens.experiments.studies.definitions import ROW_SPECS, STUDIES
from insulens.experiments.studies.plan import select_rows
from insulens.experiments.studies.results import aggregate_seeds
from tests.evaluation.fakes import run_command

TINY = ["--epochs", 1, "--set", "size=64", "--set", "batch=4", "--set", "pretrained=false"]


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("study")
    write_scenes(directory / "data", {"train": 4, "val": 2, "test": 3}, size=(96, 96), style="easy")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(profiling, "_DEFAULT_CANVAS", (64, 64))
        yield directory
    shutil.rmtree(directory)  # The checkpoints come to a gigabyte.


def run_study(directory, name, *options, output_name="out", seeds=1):
    return run_command(
        "study",
        name,
        directory / "data",
        "--out",
        directory / output_name,
        "--seeds",
        seeds,
        *options,
    )


def read_csv(path):
    return list(csv.DictReader(path.read_text(encoding="utf-8-sig").splitlines()))


@pytest.mark.parametrize("name", STUDIES)
def test_study_plans_every_row_with_valid_recipe(name):
    rows = select_rows(STUDIES[name], (), {"size": "64"}, "breakage")
    assert list(rows) == list(STUDIES[name].row_labels.values())
    recipes = [build_recipe(row.preset, row.settings) for row in rows.values()]
    assert len(set(map(repr, recipes))) == len({row.directory_name for row in rows.values()})
    assert {recipe.augmentation.size for recipe in recipes} == {64}


@pytest.mark.parametrize("name", ["lid-balancing", "csram-ablation", "default-losses"])
def test_study_writes_result_tables(directory, name):
    # The last row has all of the study's modifications. Training every row takes a minute.
    key, label = list(STUDIES[name].row_labels.items())[-1]
    code, text, stderr = run_study(directory, name, *TINY, "--row", key)
    assert code == 0, stderr
    rows = read_csv(directory / f"out/{name}.csv")
    assert [row["model"] for row in rows] == [label]
    results = json.loads((directory / f"out/{name}.json").read_text("utf-8"))["rows"]
    for row in rows:
        (evaluation,) = results[row["model"]]["seeds"]
        assert float(row["mAP50"]) == round(100 * evaluation["map50"], 4)
        assert evaluation["classes"]["insulator"]["boxes"] >= 3
        assert min(float(row[column]) for column in profiling.PROFILE_COLUMNS) > 0
    assert "On the test split: 3 photos" in text
    assert (directory / f"out/{name}.md").read_text(encoding="utf-8") == text
    assert (directory / f"out/{name}.tex").read_text().count(r"\\") == len(rows) + 1


def test_added_seeds_and_third_party_rows_reuse_finished_runs(directory):
    options = "csram-comparison", *TINY, "--row", "yolov8n"
    assert run_study(directory, *options)[0] == 0
    first = directory / "out/runs/yolov8n/seed-0/model.onnx"
    written = first.stat().st_mtime_ns
    (directory / "peer.json").write_text("[]")
    assert run_study(directory, *options, "--outside", directory / "peer.json", seeds=2)[0] == 0
    trained_row, peer = read_csv(directory / "out/csram-comparison.csv")
    assert first.stat().st_mtime_ns == written
    assert first.read_bytes() != (directory / "out/runs/yolov8n/seed-1/model.onnx").read_bytes()
    result = json.loads((directory / "out/csram-comparison.json").read_text("utf-8"))
    first_map, second_map = (
        seed["map50"] for seed in result["rows"][trained_row["model"]]["seeds"]
    )
    assert float(trained_row["seeds"]) == 2
    assert float(trained_row["mAP50 sd"]) == round(100 * abs(first_map - second_map) / 2**0.5, 4)
    assert (peer["model"], float(peer["mAP50"]), peer["GFLOPs"]) == ("peer.json (outside)", 0, "")
    code, _, stderr = run_study(directory, *options, "--epochs", 2)
    assert (code, "different epochs" in stderr) == (2, True)


def test_weather_protocol_doubles_every_split(directory):
    code, _, stderr = run_study(
        directory,
        "lid-comparison",
        *TINY,
        "--row",
        "lid-yolov8n",
        "--weather",
        output_name="weather",
    )
    assert code == 0, stderr
    (scores,) = json.loads((directory / "weather/lid-comparison.json").read_text())["rows"][
        "YOLOv8n"
    ]["seeds"]
    assert (scores["photos"], scores["groups"]) == (6, 3)
    assert "clear mAP50" in read_csv(directory / "weather/lid-comparison.csv")[0]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["lid"], "unknown study 'lid'"),
        (["lid-beta", "--row", "giou"], "unknown row 'giou'"),
        (["lid-losses", "--set", "box=iou"], "varies loss.box"),
        (["lid-losses", "--set", "seed=4"], "varies seed"),
        (["lid-losses", "--set", "bacth=4"], "unknown setting 'bacth'"),
        (["lid-losses", "--epochs", 1, "--minutes", 1], "mutually exclusive"),
        (["lid-losses", "--minutes", 0], "minutes"),
        (["lid-losses", "--outside", "absent.onnx"], "absent.onnx"),
        (["lid-balancing", "--hard-class", "rust"], "--hard-class"),
    ],
)
def test_invalid_arguments_stop_before_training(directory, arguments, cause):
    code, _, stderr = run_study(directory, *arguments, output_name="never")
    assert (code, cause in stderr, (directory / "never/runs").exists()) == (2, True, False)


def test_row_specs_match_paper_variants():
    recipes = {key: build_recipe(*row) for key, row in ROW_SPECS.items()}
    assert len({repr(recipe) for recipe in recipes.values()}) == len(ROW_SPECS)
    assert all(recipes[name] == PRESETS[name] for name in ("yolo11n", "yolo11s", "yolov8n"))
    ablation = [recipes[key] for key in STUDIES["lid-ablation"].row_labels]
    assert len({(r.model.bottleneck, r.model.head, r.loss.box) for r in ablation}) == 8
    for study in STUDIES.values():
        assert len({recipes[key].schedule for key in study.row_labels}) == 1


def test_aggregate_seeds_uses_sample_standard_deviation():
    assert str(aggregate_seeds([0.5, 0.6, 0.7])) == "60.0 ± 10.0"
    assert (str(aggregate_seeds([0.5])), str(aggregate_seeds([None]))) == ("50.0", "-")
