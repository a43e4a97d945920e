import shutil

import msgspec
import numpy as np
import pytest
import torch
from onnx import numpy_helper
from typer.testing import CliRunner

from insulens.cli.main import app
from insulens.core.model_card import InferenceSizes
from insulens.data.io.loader import load_dataset
from insulens.data.scenes import write_scenes
from insulens.evaluation.metrics.scores import DatasetMetrics, Metrics, compute_metrics
from insulens.evaluation.predictions import predict_samples
from insulens.export.export import export_model
from insulens.export.quantization import int8
from insulens.nn.weights import load_model, save_model
from insulens.runtime.detector import Detector
from insulens.system.errors import InsulensError
from insulens.system.filesystem import prepare_output_directory


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    directory = tmp_path_factory.mktemp("scenes")
    write_scenes(directory, {"train": 3, "val": 3, "test": 1}, size=(256, 192), style="easy")
    return directory


@pytest.fixture(scope="module")
def training_directory(tmp_path_factory):
    """A training output directory with the bundled weights and small inference sizes."""
    directory = tmp_path_factory.mktemp("training_directory")
    prepare_output_directory(directory, "train")
    network, card = load_model()
    card = msgspec.structs.replace(card, sizes=InferenceSizes(whole=256, overview=256, zooms=(48,)))
    save_model(network, card, directory / "model.safetensors")
    return directory


def test_export_command_writes_onnx_with_card_and_replaces_previous_export(training_directory):
    (training_directory / "model.onnx").write_bytes(b"an earlier export, with its insulens_card")
    result = CliRunner().invoke(
        app, ["export", str(training_directory), "--out", str(training_directory / "model.onnx")]
    )
    assert (result.exit_code, result.stdout.strip()) == (0, str(training_directory / "model.onnx"))
    assert (
        Detector.load(training_directory).card.to_json()
        == load_model(training_directory)[1].to_json()
    )


def test_safetensors_export_uses_half_precision(training_directory, tmp_path):
    half = export_model(
        training_directory / "model.safetensors", tmp_path / "new" / "half.safetensors"
    )
    assert half.stat().st_size < 0.65 * (training_directory / "model.safetensors").stat().st_size
    actual, expected = (load_model(path)[0].state_dict() for path in (half, training_directory))
    torch.testing.assert_close(actual, expected, rtol=1e-3, atol=1e-6)


def test_export_does_not_overwrite_user_files(training_directory, data, tmp_path):
    source = training_directory / "model.safetensors"
    (tmp_path / "link.safetensors").hardlink_to(source)
    (tmp_path / "third_party.onnx").write_bytes(b"another tool's model")
    other_directory = shutil.copytree(training_directory, tmp_path / "other_directory")
    shutil.copy(source, other_directory / "model.onnx")
    for model, output_path, options, cause in [
        (training_directory, source, {}, "is the model to export"),
        (training_directory, tmp_path / "link.safetensors", {}, "is the model to export"),
        (
            other_directory,
            other_directory / "model.onnx",
            {"int8": True, "data": data},
            "is the model to export",
        ),
        (training_directory, other_directory / "model.safetensors", {}, "another training"),
        (training_directory, tmp_path / "third_party.onnx", {}, "not an insulens model"),
    ]:
        before = output_path.read_bytes()
        with pytest.raises(InsulensError, match=cause):
            export_model(model, output_path, **options)
        assert output_path.read_bytes() == before


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("model.pt", {}, "ends in .onnx"),
        ("model.onnx", {"int8": True}, "pass --data"),
        ("model.onnx", {"data": "."}, "only with --int8"),
        ("model.safetensors", {"int8": True, "data": "."}, "requires ONNX"),
    ],
)
def test_incompatible_options_are_rejected(training_directory, tmp_path, name, options, cause):
    with pytest.raises(InsulensError, match=cause):
        export_model(training_directory, tmp_path / name, **options)
    assert not list(tmp_path.iterdir())


def test_int8_calibrates_on_train_views_and_stores_its_metrics(
    training_directory, data, tmp_path, monkeypatch
):
    read, quantize_model, calls = Detector.read_frame, int8.quantize_model, []
    monkeypatch.setattr(Detector, "read_frame", lambda d, path: calls.append(path) or read(d, path))
    monkeypatch.setattr(
        int8, "quantize_model", lambda m, views: calls.append(views) or quantize_model(m, views)
    )
    # With three images, a single box changes AP by more than the limit.
    monkeypatch.setattr(int8, "MAX_AP_DROP", 1)
    detector = Detector.load(
        export_model(training_directory, tmp_path / "small.onnx", int8=True, data=data)
    )

    dataset = load_dataset(data)
    train, val = ({sample.path for sample in dataset.get_split(name)} for name in ("train", "val"))
    assert (set(calls[:3]), set(calls[3:6]), set(calls[7:])) == (val, train, val)
    assert {canvas.shape for canvas in calls[6]} > {(192, 256, 3)}
    samples = dataset.get_split("val")
    metrics = compute_metrics(samples, predict_samples(detector, samples), detector.card.classes)
    assert metrics.map50 > 0
    assert msgspec.convert(detector.card.scores, dict[str, DatasetMetrics]) == {"val": metrics}


def test_int8_with_large_ap_drop_writes_no_file(training_directory, data, tmp_path, monkeypatch):
    def suppress_scores(model, canvases):
        for initializer in model.graph.initializer:
            if "class_branches" in initializer.name and initializer.name.endswith("bias"):
                initializer.CopyFrom(
                    numpy_helper.from_array(np.full(4, -99, np.float32), initializer.name)
                )
        return model

    monkeypatch.setattr(int8, "quantize_model", suppress_scores)
    with pytest.raises(InsulensError, match=r"insulator: AP50 [\d.]+ in float, 0.0 in INT8"):
        export_model(training_directory, tmp_path / "small.onnx", int8=True, data=data)
    assert not list(tmp_path.iterdir())


def test_ap_drop_above_limit_in_any_class_is_rejected():
    def build_metrics(*values):
        return DatasetMetrics(
            classes={n: Metrics(map50=x) for n, x in zip("abc", values, strict=True)}
        )

    int8._validate_ap_drop(build_metrics(0.5, 0.5, None), build_metrics(0.481, 0.5, None))
    with pytest.raises(InsulensError, match=r"\(a: AP50 50.0 in float, 47.9 in INT8\)"):
        int8._validate_ap_drop(build_metrics(0.5, 0.5, None), build_metrics(0.479, 0.9, None))
