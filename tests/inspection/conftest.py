import pytest

from insulens.inspection.pipeline import inspect
from tests.inspection.factories import write_flight
from tests.inspection.fakes import build_detector


@pytest.fixture
def flight_paths(tmp_path):
    return write_flight(tmp_path)


@pytest.fixture
def photo_directory(flight_paths):
    return flight_paths[0]


@pytest.fixture
def register_path(flight_paths):
    return flight_paths[1]


@pytest.fixture
def output_directory(photo_directory, register_path, tmp_path):
    """A finished inspection of `photo_directory`."""
    inspect(photo_directory, tmp_path / "output", towers=register_path, model=build_detector())
    return tmp_path / "output"
