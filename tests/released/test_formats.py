"""Files written by releases 0.1.0 (archives `*-1.zip`) and 0.2.0 (archives `*-2.zip`).

The weights are constant, so that the archives compress.
"""

import hashlib
import json
import shutil
from pathlib import Path

import pytest

from insulens import Detector, InsulensError, train
from insulens.config.presets import PRESETS, apply_settings
from insulens.inspection.review.session import ReviewSession
from insulens.nn.weights import load_model, read_header, read_tensors, write_tensors
from insulens.training.checkpoint import read_training_state
from tests.inspection.output_readers import read_csv_rows, read_photo_records

ARCHIVE_DIRECTORY = Path(__file__).parent
# The settings with which the archives were created. They must not change.
TRAINING_SETTINGS = {
    "size": 64,
    "batch": 4,
    "nominal_batch": 8,
    "pretrained": False,
    "drawn": 0,
    "validations": 1,
}


@pytest.fixture
def release_directory(tmp_path, release):
    shutil.unpack_archive(ARCHIVE_DIRECTORY / f"training-{release}.zip", tmp_path)
    return tmp_path


def read_inspection_tables(directory):
    return [
        read_csv_rows(directory / "findings.csv"),
        read_csv_rows(directory / "towers.csv"),
        list(read_photo_records(directory).values()),
    ]


def test_reviewed_inspection_keeps_every_stored_value(tmp_path):
    shutil.unpack_archive(ARCHIVE_DIRECTORY / "inspection-1.zip", tmp_path)
    expected_tables = read_inspection_tables(tmp_path)
    for name in ("findings.csv", "towers.csv", "photos.jsonl"):
        (tmp_path / name).unlink()
    with ReviewSession(tmp_path) as session:
        session.write_outputs()
    for rows, expected_rows in zip(read_inspection_tables(tmp_path), expected_tables, strict=True):
        for row, expected in zip(rows, expected_rows, strict=True):
            # Later releases add columns, and append further reasons.
            assert (row.get("reason") or "").startswith(expected.pop("reason", None) or "")
            assert {column: row[column] for column in expected} == expected


@pytest.mark.parametrize(("release", "zooms"), [(1, (16, 20, 25)), (2, (15, 20, 25, 17, 22))])
def test_model_runs_with_stored_sizes(release_directory, zooms):
    detector = Detector.load(release_directory / "model")
    assert detector.card == load_model(release_directory / "model")[1]
    assert detector.card.sizes.zooms == zooms
    photo_path = next((release_directory / "data" / "images" / "val").iterdir())
    assert "insulator" in detector(photo_path, min_score=0).labels


@pytest.mark.parametrize(("release", "box_loss"), [(1, "ciou"), (2, "focal-wiou")])
def test_interrupted_training_resumes_with_stored_recipe(release_directory, box_loss):
    data, run_directory = release_directory / "data", release_directory / "stopped"
    before = read_training_state(run_directory)
    with pytest.raises(InsulensError, match=r"with schedule\.epochs 2 instead of 3:"):
        train(data, run_directory, epochs=3, settings=TRAINING_SETTINGS)
    after = read_training_state(train(data, run_directory, epochs=2, settings=TRAINING_SETTINGS))
    assert (before.step_count, after.step_count, after.is_finished) == (1, 2, True)
    assert after.recipe == before.recipe
    assert after.recipe.loss.box == box_loss
    assert after.recipe.augmentation.copy_paste_probability == 0


@pytest.mark.parametrize(
    ("release", "stored_start"),
    # Releases up to 0.3.0 store the SHA-256 of their bundled model, and 0.4.0 stores "bundled".
    [(1, hashlib.sha256(b"a replaced bundled model").hexdigest()), (2, "bundled")],
)
def test_training_from_replaced_bundled_model_resumes(release_directory, monkeypatch, stored_start):
    data, run_directory = release_directory / "data", release_directory / "stopped"
    path = run_directory / "checkpoint.safetensors"
    state = json.loads(read_header(path)["insulens_checkpoint"]) | {"start": stored_start}
    # The archives have no start model, which would give the optimizer other parameter groups.
    tensors = {key: x for key, x in read_tensors(path).items() if not key.startswith("optimi")}
    write_tensors(path, tensors, {"insulens_checkpoint": json.dumps(state)})
    new_default = apply_settings(PRESETS["default"], {"neck_widths": [32, 32, 32]})
    monkeypatch.setitem(PRESETS, "default", new_default)
    monkeypatch.setattr("insulens.training.train._export_model", lambda *_: None)
    options = {"epochs": 2, "settings": TRAINING_SETTINGS}

    with pytest.raises(InsulensError, match="a different start model"):
        train(data, run_directory, **options)
    # The second call reads the checkpoint that the first has rewritten in the current format.
    for _ in range(2):
        train(data, run_directory, start="bundled", **options)
        assert read_training_state(run_directory).step_count == 2
