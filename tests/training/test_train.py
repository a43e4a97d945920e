import csv
import math
import shutil
import time

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from insulens import Detector, InsulensError, train
from insulens.data.augmentation.batches import BatchDataset
from insulens.nn.weights import load_model
from insulens.training.checkpoint import read_training_state
from insulens.training.train import run_training
from insulens.training.train_step import TrainStep
from tests.training.factories import FAST_SETTINGS


def test_finished_run_contains_model_and_diagnostic_files(finished_run):
    expected_names = {"model.onnx", "model.safetensors", "curves.png", "batch.jpg", "recipe.yaml"}
    assert expected_names <= {path.name for path in finished_run.iterdir()}
    rows = list(csv.DictReader((finished_run / "history.csv").read_text().splitlines()))
    assert [row["epoch"] for row in rows] == ["1", "2", "3", "4"]
    assert load_model(finished_run)[1].mode == "zoom"


@pytest.mark.usefixtures("skip_export")
def test_time_budget_determines_step_count_and_lr_decay(dataset_directory, tmp_path, monkeypatch):
    elapsed_seconds, accumulate_gradients = 0.0, TrainStep.accumulate_gradients

    def accumulate_and_advance_clock(self, *batch):
        nonlocal elapsed_seconds
        elapsed_seconds += 20
        return accumulate_gradients(self, *batch)

    monkeypatch.setattr(time, "monotonic", lambda: elapsed_seconds)
    monkeypatch.setattr(TrainStep, "accumulate_gradients", accumulate_and_advance_clock)
    state = read_training_state(
        train(dataset_directory, tmp_path, minutes=4, settings=FAST_SETTINGS)
    )
    assert state.sample_count == 12 * 4
    assert state.history[-1].learning_rate < state.history[0].learning_rate / 8


@pytest.mark.usefixtures("skip_export")
def test_replays_count_toward_epochs_and_skip_no_canvas(dataset_directory, tmp_path, monkeypatch):
    start_indices, get_batch = [], BatchDataset.__getitem__

    def record_batch(self, spec):
        start_indices.append(spec.start_index)
        return get_batch(self, spec)

    monkeypatch.setattr(BatchDataset, "__getitem__", record_batch)
    train(dataset_directory, tmp_path, epochs=3, settings=FAST_SETTINGS | {"replays": 2})
    sample_count = read_training_state(tmp_path).sample_count
    # The first batch is also rendered for the preview.
    assert start_indices[1:] == list(range(0, math.ceil(sample_count / 3), 4))
    assert len(start_indices) > 2


def test_unreadable_photo_is_reported_and_skipped(dataset_directory, tmp_path, caplog):
    data = shutil.copytree(dataset_directory, tmp_path / "data")
    truncated_path = next((data / "images" / "train").iterdir())
    truncated_path.write_bytes(truncated_path.read_bytes()[:-300])
    unreadable = run_training(data, tmp_path / "run", epochs=3, settings=FAST_SETTINGS)
    state = read_training_state(tmp_path / "run")
    assert list(unreadable) == list(state.unreadable) == [str(truncated_path)]
    assert state.is_finished
    assert truncated_path.name in caplog.text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"device": "cuda:99"}, "no GPU"),
        ({"device": "tpu"}, "unsupported training device 'tpu'"),
        ({"epochs": 1, "minutes": 1}, "mutually exclusive"),
        ({"settings": {"views.balance.rust": 2}}, "unknown class 'rust'"),
    ],
)
def test_invalid_option_raises_before_writing(dataset_directory, tmp_path, options, message):
    with pytest.raises(InsulensError, match=message):
        train(dataset_directory, tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()


@pytest.mark.usefixtures("skip_export")
def test_callback_and_tensorboard_receive_each_epoch(dataset_directory, tmp_path):
    records = []
    train(
        dataset_directory, tmp_path, epochs=2, settings=FAST_SETTINGS, on_epoch_end=records.append
    )
    assert records == read_training_state(tmp_path).history
    assert len(records) == 2
    events = EventAccumulator(str(tmp_path / "tensorboard")).Reload().Scalars("class_loss")
    assert [(event.step, event.value) for event in events] == [
        (record.epoch, pytest.approx(record.class_loss)) for record in records
    ]


def test_teacher_and_refiner_settings_produce_cascade(dataset_directory, finished_run, tmp_path):
    settings = FAST_SETTINGS | {"teacher": str(finished_run), "refiner": str(finished_run)}
    train(dataset_directory, tmp_path, epochs=1, settings=settings)
    assert Detector.load(tmp_path).backend.refiner is not None
    distilled, baseline = (
        read_training_state(path).history[0] for path in (tmp_path, finished_run)
    )
    assert distilled.class_loss > baseline.class_loss
