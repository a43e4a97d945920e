import os
import pickle
import re
import socket
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

import pytest

from insulens.inspection.pipeline import inspect
from insulens.inspection.processing.worker import Job
from insulens.inspection.storage.records import Observation
from insulens.runtime.detector import Detector
from insulens.runtime.streaming import InputFrame
from insulens.system.errors import InsulensError
from tests.inspection.factories import render_scene, write_video
from tests.inspection.fakes import CrashingBackend, build_detector
from tests.inspection.output_readers import read_output_files

pytestmark = pytest.mark.skipif(not find_spec("ray"), reason="requires the ray extra")


@pytest.fixture(autouse=True)
def loopback_only(monkeypatch):
    """Prevent Ray from resolving the host's external IP address."""
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    monkeypatch.setattr("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False)


@pytest.fixture
def cluster_addresses():
    test_path = Path(__file__)
    # tmp_path is too long for the paths of Ray's Unix sockets.
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temporary_directory,
        subprocess.Popen(
            [sys.executable, test_path.with_name("ray_head.py"), temporary_directory],
            env={**os.environ, "PYTHONPATH": str(test_path.parents[3])},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        ) as head_process,
    ):
        yield head_process.stdout.readline().split()


def test_cluster_with_worker_crash_matches_local_outputs(
    cluster_addresses, photo_directory, register_path, tmp_path
):
    (photo_directory / "empty.jpg").touch()
    (photo_directory / "truncated.jpg").write_bytes((photo_directory / "c.jpg").read_bytes()[:9000])
    write_video(photo_directory / "still.avi", [render_scene()] * 2)
    inspect(photo_directory, tmp_path / "local", towers=register_path, model=build_detector())
    for index, address in enumerate(cluster_addresses):
        pid_file, output_directory = tmp_path / f"worker{index}.pid", tmp_path / f"ray{index}"
        detector = Detector(CrashingBackend(pid_file))
        inspect(
            photo_directory, output_directory, towers=register_path, model=detector, ray=address
        )
        assert int(pid_file.read_text()) != os.getpid()
        assert detector.backend.call_count == 0
        assert read_output_files(output_directory) == read_output_files(tmp_path / "local")
    assert len(cluster_addresses) == 2


def test_task_arguments_contain_no_path_objects(photo_directory):
    from insulens.inspection.processing.ray_executor import _load_file_content

    # Linux cannot unpickle the `WindowsPath` of a driver on Windows.
    jobs = [
        _load_file_content(Job(InputFrame(name, photo_directory / name), Observation()))
        for name in ("a.jpg", "missing.jpg")
    ]
    detector = Detector.load(thread_count=1)
    assert not re.search(rb"(Posix|Windows)Path", pickle.dumps([detector, jobs]))


def test_unreachable_address_raises_and_starts_no_cluster(photo_directory, tmp_path):
    with socket.socket() as unlistening_socket:
        unlistening_socket.bind(("127.0.0.1", 0))
        for address in (f"127.0.0.1:{unlistening_socket.getsockname()[1]}", "local"):
            with pytest.raises(InsulensError, match="cannot connect to a Ray cluster"):
                inspect(photo_directory, tmp_path / "output", model=build_detector(), ray=address)
    assert not (tmp_path / "output").exists()
