import csv

import numpy as np
import pytest

from insulens.core.detections import Detections
from insulens.core.model_card import ModelCard, OodReference
from insulens.core.records import PhotoResult
from insulens.data.io.loader import load_dataset
from insulens.experiments import active_learning
from insulens.experiments.active_learning import Candidate, compute_uncertainty, rank_candidates
from tests.data.factories import write_files
from tests.evaluation.fakes import create_photo, run_command, write_fake_model

CARD = ModelCard(
    name="test",
    classes=("chip",),
    roles={"chip": "defect"},
    thresholds={"chip": 0.2},
    ood_reference=OodReference(embeddings=[[1, 0, 0]], min_similarity=0),
)


@pytest.mark.parametrize(
    ("scores", "expected"), [([], 0), ([0.2], 1), ([0.5], 0.7219), ([1], 0), ([0.2] * 9, 3)]
)
def test_uncertainty_is_entropy_about_threshold(scores, expected):
    detections = Detections.from_columns(
        [[0, 0, 9, 9]] * len(scores), ["chip"] * len(scores), scores
    )
    assert compute_uncertainty(detections, CARD) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("step_count", [1, 1000])
def test_ranking_demotes_certain_known_and_duplicate_photos(monkeypatch, step_count):
    monkeypatch.setattr(active_learning, "_MAX_GREEDY_STEPS", step_count)
    rows = {
        "known": (3, [0.99, 0.141, 0]),
        "certain": (0.1, [0, 0, -1]),
        "novel": (2, [0, 1, 0]),
        "duplicate": (1.9, [0, 1, 0]),
        "other": (1, [0, 0, 1]),
        "no string": (0.5, None),
    }
    candidates = [
        Candidate(PhotoResult(path=name), uncertainty, embedding and np.array(embedding))
        for name, (uncertainty, embedding) in rows.items()
    ]
    names = [entry.candidate.result.path for entry in rank_candidates(candidates, CARD)]
    assert (names[:2], sorted(names)) == (["novel", "other"], sorted(rows))
    assert names.index("duplicate") > max(names.index("known"), names.index("certain"))


def test_rank_command_writes_top_photos_with_labels(tmp_path):
    files = {f"{index}.png": create_photo(index, has_defect=index == 1)[1] for index in range(3)}
    photos = write_files(tmp_path / "photos", files | {"bad.jpg": "text"})
    options = "--model", write_fake_model(tmp_path / "model.onnx", 0.5), "--top", 1
    result = run_command("data", "rank", photos, *options, "--labels", tmp_path / "next")
    assert (result.exit_code, "bad.jpg" in result.stderr) == (1, True)
    assert [row["path"] for row in csv.DictReader(result.stdout.splitlines())] == ["1.png"]
    (sample,) = load_dataset(tmp_path / "next").get_split("train")
    assert (sample.path.name, sorted(sample.labels)) == ("1.png", ["Breakage", "insulator"])
