"""The `Backend` for ONNX files from insulens or from a third-party tool."""

import copy
import hashlib
import logging
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

from numpy.typing import NDArray

from insulens.core.boxes import Image
from insulens.core.model_card import CARD_KEY, ModelCard
from insulens.runtime.backends.devices import Device, DeviceError, InferenceFunction, wrap_session
from insulens.runtime.backends.onnx_header import Header, read_header, translate_load_errors
from insulens.runtime.backends.output_decoders import has_embedded_nms
from insulens.runtime.backends.protocol import Backend, NetworkOutput
from insulens.runtime.backends.refiner_trailer import split_refiner
from insulens.runtime.backends.third_party import ThirdPartyAdapter
from insulens.system.errors import InsulensError
from insulens.system.parallel import get_cpu_count

logger = logging.getLogger(__name__)

_MAX_PROTOBUF_BYTES = 2**31
_CPU = Device("cpu")


class OnnxBackend:
    """A thread-safe ONNX model. Its pickle includes the model, so workers need no shared disk.

    Args:
        path: The ONNX file.
        device: One of cpu, openvino, cuda, cuda:N, tensorrt and coreml.
        thread_count: Threads for each call on cpu or openvino; None uses all available cores.
    """

    def __init__(self, path: Path, device: str = "cpu", thread_count: int | None = None) -> None:
        self._path, self._device = path, Device.parse_name(device)
        self._device.validate_runtime()
        self.refiner: Backend | None = None
        self.thread_count = (thread_count or get_cpu_count()) if self._device.uses_cpu else 1
        self._inference_function: InferenceFunction | None = None
        self._lock = threading.Lock()
        self._adapter: ThirdPartyAdapter | None = None
        with self._add_path_to_errors():
            if path.stat().st_size >= _MAX_PROTOBUF_BYTES:
                raise InsulensError("the file exceeds ONNX's limit of 2 GiB: use a .onnx file")
            self._model_bytes, refiner_bytes = split_refiner(path.read_bytes())
            header = self._load_header()
            if CARD_KEY in header.metadata:
                self.card = ModelCard.from_json(header.metadata[CARD_KEY])
            else:
                self._adapter = ThirdPartyAdapter(header, path.stem, self._run_model)
                self.card = self._adapter.card
            if not self._device.uses_cpu:
                self._get_inference_function()  # A missing GPU is detected only by a session.
        if has_embedded_nms(header.metadata):
            logger.warning(
                "%s has embedded NMS, which drops low-scoring boxes (below 0.25 by default) and "
                "lowers its AP: to compare it, export it without NMS",
                path,
            )
        digest = hashlib.sha256(self._model_bytes)
        digest.update(refiner_bytes)
        self.fingerprint = digest.hexdigest()
        self.canvas = self._adapter.canvas if self._adapter else None
        self.stretch = self._adapter.stretch if self._adapter else False
        if refiner_bytes:
            # The copy has no session, so the refiner is compiled only when a photo needs it.
            refiner = copy.copy(self)
            refiner._model_bytes = refiner_bytes
            self.refiner = refiner

    def __call__(self, canvas: Image) -> NetworkOutput:
        with self._add_path_to_errors():
            if self._adapter:
                outputs = self._run_model(self._adapter.preprocess_canvas(canvas))
                return self._adapter.decode_outputs(outputs)
            return NetworkOutput(*(output[0] for output in self._run_model(canvas[None])))

    def with_thread_count(self, thread_count: int) -> Self:
        """Return a backend that uses `thread_count` threads for each call.

        A session's thread count is fixed, so a different count gives a copy without a session,
        which compiles the model on its first call.
        """
        if thread_count == self.thread_count or not self._device.uses_cpu:
            return self
        backend = copy.copy(self)
        backend.thread_count = thread_count
        if isinstance(self.refiner, OnnxBackend):
            backend.refiner = self.refiner.with_thread_count(thread_count)
        return backend

    def __getstate__(self) -> dict[str, Any]:
        # A `WindowsPath` cannot be unpickled on Linux, and the path only appears in messages.
        return vars(self) | {"_inference_function": None, "_lock": None, "_path": str(self._path)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.Lock())

    def _load_header(self) -> Header:
        """Read the header from a CPU session, which the device cpu then reuses for inference."""
        reuse_session = self._device == _CPU
        with _CPU.translate_runtime_errors(), translate_load_errors(self._model_bytes):
            session = _CPU.create_session(self._model_bytes, self.thread_count, reuse_session)
            header = read_header(session)
        if reuse_session:
            self._inference_function = wrap_session(session)
        return header

    def _run_model(self, tensor: NDArray[Any]) -> Sequence[NDArray[Any]]:
        with self._device.translate_runtime_errors():
            return self._get_inference_function()(tensor)

    def _get_inference_function(self) -> InferenceFunction:
        with self._lock:
            if self._inference_function is None:
                self._inference_function = self._device.compile_model(
                    self._model_bytes, self.thread_count
                )
            return self._inference_function

    @contextmanager
    def _add_path_to_errors(self) -> Iterator[None]:
        try:
            yield
        except DeviceError:
            raise
        except InsulensError as error:
            raise InsulensError(f"{self._path}: {error}") from error
