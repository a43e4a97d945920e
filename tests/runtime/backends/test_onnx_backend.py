import pickle
import subprocess
import sys
from unittest import mock

import numpy as np
import onnx
import onnxruntime
import pytest
from safetensors.numpy import save_file

from insulens.runtime.backends.onnx_backend import OnnxBackend
from insulens.runtime.backends.onnx_header import TensorInfo, read_header
from insulens.runtime.detector import Detector
from insulens.system.errors import InsulensError
from insulens.system.parallel import create_thread_pool
from tests.runtime.backends.factories import (
    build_ultralytics_metadata,
    write_insulens_model,
    write_third_party_model,
)

BLACK = np.zeros((32, 64, 3), np.uint8)


@pytest.fixture
def model_path(tmp_path):
    return write_insulens_model(tmp_path / "model.onnx")


@pytest.fixture
def third_party_path(tmp_path):
    output = np.array([[36, 32, 24, 16, 0.5, 0, 0]]).T
    return write_third_party_model(
        tmp_path / "best.onnx", output, build_ultralytics_metadata(), (-1, 3, "height", "width")
    )


def test_read_header_matches_onnx(third_party_path):
    header = read_header(onnxruntime.InferenceSession(third_party_path))
    entries = onnx.load(third_party_path).metadata_props
    assert header.metadata == {entry.key: entry.value for entry in entries}
    assert header.inputs == [TensorInfo("images", "tensor(float)", (None, 3, None, None))]
    assert header.outputs[0] == TensorInfo("output0", "tensor(float)", (1, 7, 1))


def test_corrupt_file_loads_or_raises_insulens_error(third_party_path):
    original, rng = third_party_path.read_bytes(), np.random.default_rng(0)
    is_loaded = []
    for offset in range(0, len(original), 5):
        prefix = original[:offset]
        for content in (prefix, prefix + rng.bytes(1) + original[offset + 1 :]):
            third_party_path.write_bytes(content)
            try:
                is_loaded.append(bool(OnnxBackend(third_party_path).card.classes))
            except InsulensError:
                is_loaded.append(False)
    assert set(is_loaded) == {True, False}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "not an ONNX file"),
        (b"version https://git-lfs.github.com/spec/v1\n", "not an ONNX file"),
        (b"\xff\xd8\xff\xe0" + bytes(100), "not an ONNX file"),
        (b"PK\x03\x04" + bytes(100), "PyTorch checkpoint"),
        (pickle.dumps({"model": 1}, 2), "PyTorch checkpoint"),
    ],
)
def test_other_file_types_raise_by_content(model_path, content, cause):
    model_path.write_bytes(content)
    with pytest.raises(InsulensError, match=f"model.onnx: .*{cause}"):
        OnnxBackend(model_path)


def test_safetensors_and_truncated_files_raise(model_path):
    model_path.write_bytes(model_path.read_bytes()[:300])
    with pytest.raises(InsulensError, match="truncated"):
        OnnxBackend(model_path)
    save_file({"weight": np.zeros(3)}, model_path)
    with pytest.raises(InsulensError, match="insulens export"):
        OnnxBackend(model_path)


def test_external_weights_raise_with_working_hint(third_party_path):
    onnx.save(
        onnx.load(third_party_path), third_party_path, save_as_external_data=True, size_threshold=0
    )
    with pytest.raises(InsulensError, match="in another file"):
        OnnxBackend(third_party_path)
    onnx.save(onnx.load(third_party_path), third_party_path)
    assert OnnxBackend(third_party_path)(BLACK).scores.tolist() == [[0.5, 0, 0]]


def test_invalid_graph_raises_one_line_error(tmp_path, capfd):
    with pytest.raises(InsulensError, match=r"onnx: [^\n]*run on cpu [^\n]*Unknown[^\n]*$"):
        OnnxBackend(write_insulens_model(tmp_path / "model.onnx", "Unknown"))
    assert capfd.readouterr() == ("", "")


def test_workers_share_one_session_per_thread_count(model_path):
    session_class = onnxruntime.InferenceSession
    with mock.patch.object(onnxruntime, "InferenceSession", side_effect=session_class) as factory:
        backend = OnnxBackend(model_path, thread_count=1)
        with create_thread_pool(4) as pool:
            list(pool.map(backend.with_thread_count(1), [BLACK] * 20))
        assert [call.args[1].intra_op_num_threads for call in factory.mock_calls] == [1]
        backend.with_thread_count(3)(BLACK)
        assert factory.call_args.args[1].intra_op_num_threads == 3


@pytest.mark.parametrize("fixture_name", ["model_path", "third_party_path"])
def test_pickled_detector_includes_model_and_roles(fixture_name, request):
    path = request.getfixturevalue(fixture_name)
    detector = Detector.load(path, roles={"breakage": "healthy"})
    expected = detector(BLACK)
    path.unlink()
    unpickled = pickle.loads(pickle.dumps(detector))
    assert (unpickled.fingerprint, unpickled.card) == (detector.fingerprint, detector.card)
    assert len(expected) and unpickled(BLACK).boxes.tolist() == expected.boxes.tolist()


def test_third_party_model_runs_on_base_install(third_party_path):
    script = (
        "import sys, numpy, insulens; sys.modules.update(onnx=None, torch=None, openvino=None); "
        "print(len(insulens.Detector.load(sys.argv[1])(numpy.zeros((64, 96, 3), 'uint8'))))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, third_party_path]) == b"1\n"
