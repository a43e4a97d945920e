import shutil
import signal
import subprocess
import sys

import msgspec
import pytest
import torch

from insulens import InsulensError, train
from insulens.config.presets import PRESETS, apply_settings, build_recipe
from insulens.core import model_card
from insulens.nn.network import Network
from insulens.nn.weights import load_model, save_model
from insulens.training import resume, trainer
from insulens.training.checkpoint import TrainingState, read_training_state
from insulens.training.train_step import TrainStep
from tests.training.factories import (
    FAST_OPTIONS,
    FAST_SETTINGS,
    assert_tensors_equal,
    read_checkpoint_tensors,
)

CRASHING_SCRIPT = """
import os, signal
from insulens.cli.main import main
from insulens.training import trainer

apply_gradients = trainer.TrainStep.apply_gradients

def crash_at_step_4(self, step_number, *arguments):
    if step_number == 4:
        os.kill(os.getpid(), signal.SIGKILL)
    apply_gradients(self, step_number, *arguments)

trainer.CHECKPOINT_INTERVAL_SECONDS = 0
trainer.TrainStep.apply_gradients = crash_at_step_4
main()
"""


@pytest.mark.usefixtures("skip_export")
def test_killed_run_resumes_to_identical_weights(dataset_directory, finished_run, tmp_path):
    arguments = ["train", dataset_directory, "--out", tmp_path, "--epochs=4", *FAST_OPTIONS]
    process = subprocess.run([sys.executable, "-c", CRASHING_SCRIPT, *arguments])
    assert process.returncode == -signal.SIGKILL
    assert read_training_state(tmp_path).step_count == 3
    train(dataset_directory, tmp_path, epochs=4, settings=FAST_SETTINGS)
    assert_tensors_equal(read_checkpoint_tensors(tmp_path), read_checkpoint_tensors(finished_run))


@pytest.mark.usefixtures("skip_export")
def test_interrupted_run_restores_frozen_phase_and_loss_mean(
    dataset_directory, finished_run, tmp_path, monkeypatch
):
    settings = FAST_SETTINGS | {"batch": 2, "frozen_batch": 4, "neck_widths": [32, 32, 32]}
    settings |= {"frozen": 0.4, "loss.box": "focal-wiou"}
    spec, card = build_recipe("yolov8n", settings).model, load_model(finished_run)[1]
    start_network, start_path = Network(spec, len(card.classes)), tmp_path / "start.safetensors"
    start_card = msgspec.structs.replace(card, network=msgspec.to_builtins(spec))
    save_model(start_network, start_card, start_path)

    def run_to_checkpoint(name):
        options = {"preset": "yolov8n", "epochs": 5, "settings": settings, "start": start_path}
        return read_checkpoint_tensors(train(dataset_directory, tmp_path / name, **options))

    expected_tensors = run_to_checkpoint("uninterrupted")
    assert expected_tensors["criterion/box_loss.mean"] != 1

    apply_gradients, stem_key = TrainStep.apply_gradients, "backbone.stem.0.conv.weight"
    for interrupt_step, is_frozen in ((2, True), (5, False)):

        def apply_or_interrupt(self, step_number, *arguments, interrupt_step=interrupt_step):
            if step_number == interrupt_step:
                raise KeyboardInterrupt
            apply_gradients(self, step_number, *arguments)

        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(trainer, "CHECKPOINT_INTERVAL_SECONDS", 0)
            patch.setattr(TrainStep, "apply_gradients", apply_or_interrupt)
            run_to_checkpoint("interrupted")
        stem_weight = read_checkpoint_tensors(tmp_path / "interrupted")[f"network/{stem_key}"]
        assert torch.equal(stem_weight, start_network.get_parameter(stem_key)) == is_frozen
    assert_tensors_equal(run_to_checkpoint("interrupted"), expected_tensors)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"epochs": 5}, r"schedule\.epochs 4 instead of 5"),
        ({"minutes": 5}, r"schedule\.minutes None instead of 5"),
        ({"settings": {"size": 96}}, r"views\.size 64 instead of 96"),
        ({"preset": "yolo11n"}, "preset default instead of yolo11n"),
        ({"start": "bundled"}, "a different start model"),
    ],
)
def test_conflicting_option_is_rejected(dataset_directory, finished_run, options, message):
    with pytest.raises(InsulensError, match=message):
        train(dataset_directory, finished_run, **options)


def test_modified_dataset_is_rejected(dataset_directory, finished_run, tmp_path):
    data = shutil.copytree(dataset_directory, tmp_path / "data")
    next((data / "labels" / "train").iterdir()).write_text("0 0.5 0.5 0.2 0.2\n")
    with pytest.raises(InsulensError, match="different photos or labels"):
        train(data, finished_run, epochs=4, settings=FAST_SETTINGS)


@pytest.mark.parametrize("preset_changes", [{}, {"hue": 0.5, "neck_widths": [32, 32, 32]}])
def test_finished_run_is_not_retrained_even_if_preset_changes(
    dataset_directory, finished_run, monkeypatch, preset_changes
):
    monkeypatch.setitem(PRESETS, "default", apply_settings(PRESETS["default"], preset_changes))
    modification_time = (finished_run / "model.onnx").stat().st_mtime_ns
    train(dataset_directory, finished_run, epochs=4, settings=FAST_SETTINGS)
    assert (finished_run / "model.onnx").stat().st_mtime_ns == modification_time


def test_run_from_bundled_model_resumes_after_model_is_replaced(
    dataset_directory, finished_run, tmp_path, monkeypatch, caplog
):
    options = {"epochs": 1, "settings": FAST_SETTINGS}
    train(dataset_directory, tmp_path, start="bundled", **options)
    with pytest.raises(InsulensError, match="a different start model"):
        train(dataset_directory, tmp_path, start=finished_run, **options)
    for module in (model_card, resume):
        monkeypatch.setattr(module, "BUNDLED_MODEL_DIRECTORY", finished_run)
    with caplog.at_level("INFO", "insulens"):
        train(dataset_directory, tmp_path, start="bundled", **options)
    assert "is already trained" in caplog.text


@pytest.mark.parametrize(
    ("stored_preset", "requested_preset"),
    [("lid-yolo", "default"), ("default", "lid-yolo"), ("yolo11n", "yolo11s")],
)
def test_checkpoint_without_preset_name_rejects_other_architecture(
    tmp_path, stored_preset, requested_preset
):
    def build_state(preset, preset_name):
        return TrainingState(recipe=PRESETS[preset], preset=preset_name, dataset_fingerprint="")

    stored_state = build_state(stored_preset, None)
    resume.validate_resume(tmp_path, stored_state, build_state(stored_preset, stored_preset), {})
    requested_state = build_state(requested_preset, requested_preset)
    with pytest.raises(InsulensError, match="a different architecture"):
        resume.validate_resume(tmp_path, stored_state, requested_state, {})
