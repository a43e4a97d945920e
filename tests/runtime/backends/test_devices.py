import os
import subprocess
import sys
from contextlib import contextmanager
from unittest import mock

import numpy as np
import onnxruntime
import pytest

from insulens.runtime.backends.onnx_backend import OnnxBackend
from insulens.system.errors import InsulensError
from insulens.system.parallel import create_thread_pool
from tests.runtime.backends.factories import write_insulens_model

CPU, CUDA, TENSORRT = (f"{name}ExecutionProvider" for name in ("CPU", "CUDA", "Tensorrt"))
COREML = "CoreMLExecutionProvider"


@pytest.fixture
def model_path(tmp_path):
    return write_insulens_model(tmp_path / "model.onnx")


@contextmanager
def patch_gpu_session():
    """Yield a mock that replaces `InferenceSession` for every provider except the CPU."""
    session_class, gpu_factory = onnxruntime.InferenceSession, mock.MagicMock()

    def create_session(content, options, providers, **keywords):
        factory = session_class if providers[0][0] == CPU else gpu_factory
        return factory(content, options, providers, **keywords)

    with mock.patch("onnxruntime.InferenceSession", create_session):
        yield gpu_factory


def patch_providers(*providers):
    return mock.patch.object(onnxruntime, "get_available_providers", return_value=[*providers, CPU])


@pytest.mark.parametrize("device", ["cpu", " OpenVINO", "cuda", "tensorrt", "coreml"])
def test_concurrent_calls_return_own_results(model_path, device):
    try:
        backend = OnnxBackend(model_path, device)
    except InsulensError as error:
        assert device != "cpu"
        pytest.skip(str(error))
    rng = np.random.default_rng(0)
    sizes = 32 * rng.integers(1, 4, (60, 2))
    canvases = [np.full((*size, 3), rng.integers(0, 256, 3), np.uint8) for size in sizes]
    with create_thread_pool(4) as pool:
        results = list(pool.map(backend, canvases))
    for canvas, (boxes, scores, features) in zip(canvases, results, strict=True):
        assert boxes.tolist() == [[0, 0, canvas.shape[1], canvas.shape[0]]]
        np.testing.assert_allclose(scores[0], 1 / (1 + np.exp(canvas[0, 0] / -255)), atol=1e-4)
        np.testing.assert_allclose(features, canvas.transpose(2, 0, 1) / 255, atol=1e-6)


@pytest.mark.parametrize("name", ["gpu", "", "0", "cuda:", "cuda:-1", "cpu:1"])
def test_unknown_device_raises_with_choices(model_path, name):
    with pytest.raises(InsulensError, match="is not a device: use cpu, openvino, cuda"):
        OnnxBackend(model_path, name)


@pytest.mark.parametrize("device", ["cuda", "cuda:1", "tensorrt", "coreml"])
def test_missing_provider_raises_on_load(model_path, device):
    with (
        patch_providers(),
        pytest.raises(InsulensError, match=r"^the device \w+ is not available: it req"),
    ):
        OnnxBackend(model_path, device)


def test_missing_openvino_error_names_extra(model_path):
    with (
        mock.patch.dict(sys.modules, openvino=None),
        pytest.raises(InsulensError, match="'openvino' extra"),
    ):
        OnnxBackend(model_path, "openvino")


@pytest.mark.parametrize(
    ("device", "active_providers"), [("cuda", [CPU]), ("tensorrt", [CUDA, CPU]), ("coreml", [CPU])]
)
def test_provider_initialization_failure_raises_on_load(
    model_path, device, active_providers, capfd
):
    with patch_providers(CUDA, TENSORRT, COREML), patch_gpu_session() as session_factory:
        session_factory.return_value.get_providers.return_value = active_providers
        with pytest.raises(InsulensError, match=f"^the device {device} failed to initialize"):
            OnnxBackend(model_path, device)
    assert not capfd.readouterr().out


def test_cuda_session_has_device_id_and_no_fallback(model_path):
    with patch_providers(CUDA), patch_gpu_session() as session_factory:
        session = session_factory.return_value
        session.get_providers.return_value = [CUDA, CPU]
        session.run.side_effect = RuntimeError("CUDA failure 2:\nout of memory")
        backend = OnnxBackend(model_path, "cuda:2")
        with pytest.raises(InsulensError, match=r"on cuda \(CUDA failure 2: out of memory"):
            backend(np.zeros((32, 32, 3), np.uint8))
    session_factory.assert_called_once()
    [(provider, options)] = session_factory.call_args.args[2]
    assert (provider, options["device_id"]) == (CUDA, "2")
    assert session_factory.call_args.kwargs == {"enable_fallback": False}
    session.disable_fallback.assert_called_once()


def test_openvino_sends_no_telemetry(model_path, tmp_path):
    pytest.importorskip("openvino")
    script = """
import os, sys

def audit_event(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "urllib.Request", "os.fork"):
        print(event, flush=True)
        os._exit(1)

sys.addaudithook(audit_event)
import numpy, insulens
print(len(insulens.Detector.load(sys.argv[1], device="openvino")(numpy.zeros((8, 8, 3), "uint8"))))
"""
    home_directory = tmp_path / "home"
    home_directory.mkdir()
    # Its telemetry is also off wherever CI is set, which would hide a fault.
    environment = {
        key: value for key, value in os.environ.items() if key != "CI" and "TELEMETRY" not in key
    }
    command = [sys.executable, "-c", script, model_path]
    assert (
        subprocess.check_output(command, env=environment | {"HOME": str(home_directory)}) == b"3\n"
    )
    assert not [path for path in home_directory.rglob("*") if path.is_file()]
