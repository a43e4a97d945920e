import pytest

from insulens import train
from insulens.data.scenes import write_scenes
from tests.training.factories import FAST_SETTINGS


@pytest.fixture(scope="session")
def dataset_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("scenes") / "data"
    return write_scenes(directory, {"train": 8, "val": 2}, size=(96, 96), style="easy")


@pytest.fixture(scope="session")
def finished_run(dataset_directory, tmp_path_factory):
    return train(
        dataset_directory, tmp_path_factory.mktemp("run"), epochs=4, settings=FAST_SETTINGS
    )


@pytest.fixture
def skip_export(monkeypatch):
    """End `train` at the last checkpoint. Export and calibration take most of a short run."""
    monkeypatch.setattr("insulens.training.train._export_model", lambda *_: None)
