import csv
import json
from pathlib import Path

import pytest

from insulens import evaluate
from insulens.experiments.display_names import build_display_names
from tests.evaluation.fakes import run_command, write_fake_dataset, write_fake_model


@pytest.fixture(scope="module")
def comparison(tmp_path_factory):
    """A model, its own predictions less one defect, and a model that finds no defect."""
    directory = tmp_path_factory.mktemp("compare")
    data, model = write_fake_dataset(directory / "data"), write_fake_model(directory / "good.onnx")
    evaluate(data, model=model, out=directory / "saved")
    rows = json.loads((directory / "saved/predictions.json").read_text())
    rows.remove(next(row for row in rows if row["category_name"] == "breakage"))
    (directory / "$nearly$.json").write_text(json.dumps(rows))
    other_models = directory / "$nearly$.json", write_fake_model(directory / "blind.onnx", 0)
    code, text, stderr = run_command(
        "compare", data, model, *other_models, "--out", directory / "out"
    )
    assert code == 0, stderr
    return directory, text


def test_verdict_requires_interval_excluding_zero(comparison):
    directory, text = comparison
    differences = json.loads((directory / "out/comparison.json").read_text())["differences"]
    by_metric = {(row["model"], row["figure"]): row for row in differences}
    assert by_metric["$nearly$.json", "mAP50"]["verdict"] == "within noise"
    assert by_metric["$nearly$.json", "breakage AP50"]["difference"] == pytest.approx(
        -0.1, abs=0.011
    )
    assert by_metric["blind.onnx", "defect mAP50"]["verdict"] == "worse"
    assert by_metric["blind.onnx", "insulator AP50"]["interval"] == [0, 0]
    assert "within noise" in text


def test_bootstrap_samples_are_paired(comparison):
    result = json.loads((comparison[0] / "out/comparison.json").read_text())
    # With independent bootstrap samples, the upper bound would be positive.
    assert result["differences"][0]["interval"][1] == 0


def test_only_models_have_complexity_and_latency(comparison):
    output_directory = comparison[0] / "out"
    good, nearly, _ = csv.DictReader((output_directory / "comparison.csv").read_text().splitlines())
    assert float(good["GFLOPs"]) == pytest.approx(2 * 9 * 640 * 640 / 1e9, abs=1e-4)
    assert float(good["ms a pass"]) > 0 < float(good["ms a photo"])
    assert nearly["GFLOPs"] == nearly["ms a photo"] == ""
    assert {"pr-curves.png", "confusion.png", "differences.tex"} < {
        p.name for p in output_directory.iterdir()
    }


def test_all_models_are_validated_before_inference(comparison):
    directory = comparison[0]
    models = directory / "good.onnx", directory / "absent.onnx"
    code, _, stderr = run_command(
        "compare", directory / "data", *models, "--out", directory / "never"
    )
    assert (code, "absent.onnx" in stderr, (directory / "never").exists()) == (2, True, False)


def test_display_names_use_shortest_unique_suffix():
    paths = ["a/w/best.onnx", "b/w/best.onnx", "run/model.onnx", "run2", "run2"]
    assert build_display_names([Path(path) for path in paths]) == [*paths[:4], "run2 (2)"]
