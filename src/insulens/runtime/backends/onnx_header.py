"""An ONNX model's metadata, inputs and outputs, and the diagnosis of files that fail to load.

The header is read from an ONNX Runtime session, because the base install has no `onnx` package.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from insulens.system.errors import InsulensError

type Shape = tuple[int | None, ...]
"""A tensor shape, with None for each dynamic dimension."""

_EXTERNAL_DATA_KEY = b"\n\x08location"
"""The serialized `external_data` key of a tensor that is stored in another file."""


@dataclass(frozen=True, slots=True)
class TensorInfo:
    """An input or output of a model."""

    name: str
    onnx_type: str
    """For example "tensor(float)"."""
    shape: Shape


@dataclass(frozen=True, slots=True)
class Header:
    metadata: dict[str, str]
    inputs: list[TensorInfo]
    outputs: list[TensorInfo]


def read_header(session: Any) -> Header:
    """Read the header of the model in `session`, an `onnxruntime.InferenceSession`."""
    header = Header(
        session.get_modelmeta().custom_metadata_map,
        [_build_tensor_info(node_arg) for node_arg in session.get_inputs()],
        [_build_tensor_info(node_arg) for node_arg in session.get_outputs()],
    )
    if not (header.inputs and header.outputs):
        raise InsulensError("the model has no input or no output: use a detection model")
    return header


@contextmanager
def translate_load_errors(model_bytes: bytes) -> Iterator[None]:
    """Report a wrong file type or external weights if no session can be created from a file.

    Other exceptions propagate unchanged.
    """
    from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument, InvalidProtobuf

    try:
        yield
    except Exception as error:
        if _EXTERNAL_DATA_KEY in model_bytes and not isinstance(error, InvalidProtobuf):
            raise InsulensError(
                "the weights are stored in another file: merge both files with "
                "onnx.save(onnx.load(OLD), NEW) in Python"
            ) from error
        if isinstance(error, InvalidProtobuf | InvalidArgument):
            raise InsulensError(_describe_invalid_file(model_bytes)) from error
        raise


def _describe_invalid_file(content: bytes) -> str:
    if content.startswith((b"PK\x03\x04", b"\x80\x02")):
        return (
            "the file is a PyTorch checkpoint or another archive, which is never loaded because it "
            "can execute code: export it to ONNX with the tool that trained it"
        )
    if content[4:10] == b'\0\0\0\0{"':
        return (
            "the file contains safetensors weights for training: use the model.onnx in the same "
            "directory, or create one with `insulens export`"
        )
    return "the file is truncated or not an ONNX file: use a complete .onnx file"


def _build_tensor_info(node_arg: Any) -> TensorInfo:
    # A dynamic dimension is a name or None, or 0 in the files of some exporters.
    shape = tuple(size if isinstance(size, int) and size > 0 else None for size in node_arg.shape)
    return TensorInfo(node_arg.name, node_arg.type, shape)
