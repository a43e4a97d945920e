import json
import shutil
import subprocess
import sys

import pytest
from PIL import Image

import insulens
from insulens.data.io.loader import load_dataset
from insulens.data.io.writer import write_dataset
from insulens.data.weathered import write_weathered
from tests.evaluation.fakes import (
    CLASSES,
    create_photo,
    run_command,
    write_fake_dataset,
    write_fake_model,
)

BREAKAGE_AP = 81 / 101


@pytest.fixture
def data(tmp_path):
    return write_fake_dataset(tmp_path / "data")


@pytest.fixture
def model(tmp_path):
    return write_fake_model(tmp_path / "colors.onnx")


def run_evaluate(*arguments, code=0):
    result = run_command("evaluate", *arguments, "--json")
    assert result[0] == code, result[2]
    return json.loads(result[1])


def test_metrics_match_known_model(data, model):
    result = run_evaluate(data, "--model", model, "--ultralytics-ap")
    assert (result["split"], result["photos"], result["mode"]) == ("val", 14, "whole")
    assert result["classes"]["insulator"]["map50_95"] == 1
    assert result["classes"]["breakage"]["map50"] == pytest.approx(BREAKAGE_AP)
    assert result["classes"]["flashover"]["map50"] is None
    assert result["map50"] == pytest.approx((1 + BREAKAGE_AP) / 2)
    assert result["map50_interval"][0] < result["map50"] < result["map50_interval"][1]
    assert (result["precision"], result["recall"]) == pytest.approx(((1 + 8 / 9) / 2, 0.9))
    assert result["defects"]["map50"] == pytest.approx(BREAKAGE_AP)
    assert [size["map50"] for size in result["sizes"].values()] == pytest.approx(
        [BREAKAGE_AP, 1, None]
    )
    assert result["ultralytics_8_3"]["map50"] > result["map50"]
    assert result["reported"] == {
        "thresholds": {"breakage": 0.5, "flashover": 0.25},
        "defects": 10,
        "defects_found": 8,
        "share_found": 0.8,
        "defective_photos": 10,
        "defective_photos_flagged": 8,
        "healthy_photos": 4,
        "false_alarms": 1,
        "false_alarms_per_100_healthy": 25,
    }


def test_score_below_threshold_counts_for_ap_only(data, tmp_path):
    result = insulens.evaluate(data, model=write_fake_model(tmp_path / "low-score.onnx", 0.4))
    assert result.defects.map50 == pytest.approx(BREAKAGE_AP)
    assert (result.reported.defects_found, result.reported.false_alarms) == (0, 0)


def test_without_excludes_class_from_means(data, model):
    result = run_evaluate(data, "--model", model, "--without", "breakage")
    assert (result["map50"], result["defects"]["map50"]) == (1, None)
    assert result["classes"]["breakage"]["boxes"] == 10
    assert (result["reported"]["defects"], result["reported"]["false_alarms"]) == (0, 1)


def test_healthy_photos_give_false_alarm_rate_without_defect_ap(tmp_path, model):
    items = [("train", *create_photo(n, has_defect=n == 0, is_labelled=False)) for n in range(2)]
    write_dataset(tmp_path / "healthy", ["insulator"], items)
    result = run_evaluate(tmp_path / "healthy", "--model", model)
    assert result["defects"]["map50"] is result["map50_interval"] is None
    assert result["reported"]["false_alarms_per_100_healthy"] == 50
    assert "50.0 (1 on 2)" in run_command("evaluate", tmp_path / "healthy", "--model", model)[1]


def test_duplicate_of_training_photo_is_excluded(data, model):
    flipped = Image.open(data / "images/val/003.png").transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    flipped.save(data / "images/train/100.png")
    result = run_evaluate(data, "--model", model, "--split", "valid")
    assert (result["split"], result["photos"], result["copies_left_out"]) == ("val", 13, 1)


def test_unsplit_training_dataset_uses_held_out_split(tmp_path, model):
    data = tmp_path / "unsplit"
    write_dataset(data, CLASSES, [("train", *create_photo(n)) for n in range(10)])
    trained_model = write_fake_model(
        tmp_path / "trained.onnx", dataset_fingerprint=load_dataset(data).compute_fingerprint()
    )
    results = [run_evaluate(data, "--model", item) for item in (model, trained_model)]
    assert [(item["split"], item["photos"]) for item in results] == [("train", 10), ("val", 2)]


@pytest.mark.parametrize("length", [0, 200])
def test_unreadable_photo_is_reported_as_false_negative(data, model, length):
    for name in ("000.png", "012.png"):
        corrupt_path = data / "images/val" / name
        corrupt_path.write_bytes(corrupt_path.read_bytes()[:length])
    code, stdout, stderr = run_command("evaluate", data, "--model", model, "--json", "--weather")
    result = json.loads(stdout)
    assert (code, stderr.count("000.png: ") >= 1) == (1, True)
    assert result["unreadable"] == ["images/val/000.png", "images/val/012.png"]
    assert [result["reported"][key] for key in ("defects_found", "defects", "healthy_photos")] == [
        7,
        10,
        3,
    ]


def test_weather_table_is_deterministic(data, model):
    first, second = (insulens.evaluate(data, model=model, weather=True) for _ in range(2))
    rows = {(row.weather, row.strength): row.map50 for row in first.weather}
    assert first == second
    assert len(rows) == 19
    assert rows["clear", None] == first.map50
    assert rows["low_light", "light"] == first.map50 > rows["low_light", "heavy"] == 0
    assert {"motion_blur", "jpeg"} < {weather for weather, _ in rows}


def test_weather_tags_are_scored_separately(data, model, tmp_path):
    write_weathered(load_dataset(data), tmp_path / "weather")
    result = insulens.evaluate(tmp_path / "weather", model=model)
    assert (result.photos, result.groups) == (28, 14)
    assert (result.weather[0].weather, result.weather[0].photos) == ("clear", 14)
    assert sum(row.photos for row in result.weather) == 28


def test_saved_predictions_reproduce_metrics(data, model, tmp_path):
    directory = tmp_path / "out"
    first = run_evaluate(data, "--model", model, "--out", directory)
    assert json.loads((directory / "evaluation.json").read_text()) == first
    for name in "pr-curves.png", "confusion.png":
        assert Image.open(directory / name).width > 500
    assert (
        run_evaluate(data, "--predictions", directory / "predictions.json")["classes"]
        == first["classes"]
    )


def test_invalid_arguments_exit_with_one_line(data, model, tmp_path):
    (tmp_path / "existing").mkdir()
    (tmp_path / "existing/notes.txt").write_text("existing")
    other = shutil.copytree(data, tmp_path / "other")
    (other / "data.yaml").write_text((data / "data.yaml").read_text().replace(CLASSES[2], "rust"))
    for arguments, cause in [
        ((data, "--split", "test"), "no test split"),
        ((data, "--without", "rust"), "unknown class 'rust'"),
        ((data, "--predictions", "x.json"), "--predictions"),
        ((data, "--out", tmp_path / "existing"), "not empty"),
        ((data, "--out", data / "scores"), "never modified"),
        ((other,), "no class 'rust'"),
    ]:
        code, stdout, stderr = run_command("evaluate", *arguments, "--model", model)
        assert (code, stdout, stderr.count("\n")) == (2, "", 1)
        assert cause in stderr


def test_base_install_evaluates_and_names_extra_for_plots(data, model, tmp_path):
    script = (
        "import sys; sys.modules.update(dict.fromkeys(['torch', 'matplotlib', 'onnx']));"
        "from insulens.cli.main import main; main()"
    )
    command = [sys.executable, "-c", script, "evaluate", data, "--model", model]
    assert "8 of 10 (80%)" in subprocess.run(command, capture_output=True, text=True).stdout
    result = subprocess.run([*command, "--out", tmp_path / "out"], capture_output=True, text=True)
    assert (result.returncode, "'train' extra" in result.stderr) == (2, True)
    assert not (tmp_path / "out").exists()
