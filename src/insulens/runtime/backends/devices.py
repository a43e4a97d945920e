"""Inference devices for ONNX models. An unavailable device is an error, never a CPU fallback."""

import contextlib
import io
import os
import re
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Self

from numpy.typing import NDArray

from insulens.system.errors import InsulensError, translate_import_errors
from insulens.system.parallel import get_cpu_count

type InferenceFunction = Callable[[NDArray[Any]], Sequence[NDArray[Any]]]
"""A thread-safe function from a model's single input tensor to its output tensors."""

_CUDA_PROVIDER = "CUDAExecutionProvider"
_PROVIDERS = {
    "cpu": ["CPUExecutionProvider"],
    "cuda": [_CUDA_PROVIDER],
    # CUDA runs the operators that TensorRT does not support.
    "tensorrt": ["TensorrtExecutionProvider", _CUDA_PROVIDER],
    "coreml": ["CoreMLExecutionProvider"],
}
_PROVIDER_OPTIONS = {
    # By default cuDNN benchmarks every algorithm for each new canvas size, and rounds to TF32.
    _CUDA_PROVIDER: {"cudnn_conv_algo_search": "HEURISTIC", "use_tf32": "0"},
    # The default format computes in half precision.
    "CoreMLExecutionProvider": {"ModelFormat": "MLProgram"},
}
_REQUIREMENTS = {
    "cuda": "an NVIDIA GPU, CUDA, cuDNN, and onnxruntime-gpu instead of onnxruntime",
    "tensorrt": "an NVIDIA GPU, CUDA, cuDNN, TensorRT, and onnxruntime-gpu instead of onnxruntime",
    "coreml": "macOS 12 or later",
}


class DeviceError(InsulensError):
    """The device is unknown or unavailable, independently of the model."""


class Device(NamedTuple):
    """A parsed `--device` value."""

    kind: str
    gpu_index: int = 0

    @classmethod
    def parse_name(cls, name: str) -> Self:
        """Parse `name`, such as "cpu" or "cuda:1", ignoring case and surrounding whitespace."""
        normalized_name = name.strip().casefold()
        if not re.fullmatch(r"cpu|openvino|coreml|(cuda|tensorrt)(:[0-9]{1,3})?", normalized_name):
            raise DeviceError(
                f"{name!r} is not a device: use cpu, openvino, cuda, cuda:N, tensorrt or coreml"
            )
        kind, _, gpu_index = normalized_name.partition(":")
        return cls(kind, int(gpu_index or 0))

    @property
    def uses_cpu(self) -> bool:
        return self.kind in ("cpu", "openvino")

    def validate_runtime(self) -> None:
        """Raise `InsulensError` if the device's runtime is not installed."""
        if self.kind == "openvino":
            _import_openvino()
        elif self.kind != "cpu":
            import onnxruntime

            if not set(_PROVIDERS[self.kind]) <= set(onnxruntime.get_available_providers()):
                raise self._build_device_error("is not available")

    def compile_model(self, model_bytes: bytes, thread_count: int) -> InferenceFunction:
        """Compile the ONNX model `model_bytes` to run with `thread_count` threads for each call."""
        self.validate_runtime()
        with self.translate_runtime_errors():
            if self.kind == "openvino":
                return _compile_openvino_model(model_bytes, thread_count)
            return wrap_session(self.create_session(model_bytes, thread_count))

    def create_session(self, model_bytes: bytes, thread_count: int, optimize: bool = True) -> Any:
        """Create an `onnxruntime.InferenceSession`; `optimize` enables the graph optimizations."""
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = thread_count
        if not optimize:
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level = 4  # Every logged error is also raised.
        # A memory pattern is cached for each canvas size, and zoom mode uses thousands of sizes.
        options.enable_mem_pattern = False
        options.add_session_config_entry("session.force_spinning_stop", "1")
        # External weights would otherwise be read from the working directory, and neither the
        # backend's fingerprint nor its pickle would include them.
        options.add_session_config_entry(
            "session.model_external_initializers_file_folder_path", os.devnull
        )
        provider_names = _PROVIDERS[self.kind]
        gpu_options = {"device_id": str(self.gpu_index)} if _CUDA_PROVIDER in provider_names else {}
        if self.kind == "tensorrt":
            # The provider has no option for TF32, which TensorRT enables by default.
            os.environ.setdefault("NVIDIA_TF32_OVERRIDE", "0")
        if gpu_options:
            # Loads the CUDA libraries that pip installed, and prints the missing ones to stdout.
            with contextlib.redirect_stdout(io.StringIO()):
                onnxruntime.preload_dlls()
        providers = [
            (name, _PROVIDER_OPTIONS.get(name, {}) | gpu_options) for name in provider_names
        ]
        session = onnxruntime.InferenceSession(
            model_bytes, options, providers, enable_fallback=False
        )
        # ONNX Runtime drops a provider whose libraries fail to load with only a warning, and falls
        # back to the CPU when a provider fails during a run.
        if not set(provider_names) <= set(session.get_providers()):
            raise self._build_device_error("failed to initialize")
        session.disable_fallback()
        return session

    @contextlib.contextmanager
    def translate_runtime_errors(self) -> Iterator[None]:
        """Convert ONNX Runtime and OpenVINO exceptions into a one-line `InsulensError`."""
        try:
            yield
        except InsulensError:
            raise
        except Exception as error:  # The runtimes' exceptions have no narrower base class.
            cause = " ".join(str(error).split())[:400]
            hint = "export it again" if self.kind == "cpu" else "check the device, or use cpu"
            raise InsulensError(
                f"the model failed to run on {self.kind} ({cause}): {hint}"
            ) from error

    def _build_device_error(self, state: str) -> DeviceError:
        return DeviceError(
            f"the device {self.kind} {state}: it requires {_REQUIREMENTS[self.kind]}; "
            "otherwise use the device cpu"
        )


def wrap_session(session: Any) -> InferenceFunction:
    """Return a function that runs the ONNX Runtime `session` on its first input."""
    input_name = session.get_inputs()[0].name
    return lambda tensor: session.run(None, {input_name: tensor})


def _import_openvino() -> Any:
    # `insulens/__init__.py` has already disabled OpenVINO's telemetry.
    with translate_import_errors():
        import openvino

    return openvino


def _compile_openvino_model(model_bytes: bytes, thread_count: int) -> InferenceFunction:
    core = _import_openvino().Core()
    config = {
        # The default is 16-bit precision on processors that support it.
        "INFERENCE_PRECISION_HINT": "f32",
        # A call blocks until a stream is free, so each concurrent worker needs a stream.
        "NUM_STREAMS": str(max(get_cpu_count() // thread_count, 1)),
        "INFERENCE_NUM_THREADS": get_cpu_count(),
        "ENABLE_HYPER_THREADING": True,
        "ENABLE_CPU_PINNING": False,
        # Kernels are cached for each canvas size; the default capacity lets the cache reach 1 GB.
        "CPU_RUNTIME_CACHE_CAPACITY": "200",
    }
    compiled_model = core.compile_model(core.read_model(model_bytes), "CPU", config)
    thread_state = threading.local()
    first_call_lock, is_initialized = threading.Lock(), threading.Event()

    def run_model(tensor: NDArray[Any]) -> Sequence[NDArray[Any]]:
        if not hasattr(thread_state, "request"):
            thread_state.request = compiled_model.create_infer_request()
        # OpenVINO's bindings can deadlock if two threads make the process's first call together.
        with contextlib.nullcontext() if is_initialized.is_set() else first_call_lock:
            outputs = thread_state.request.infer(tensor).to_tuple()
        is_initialized.set()
        return outputs

    return run_model
