"""Export to an ONNX file that has a dynamic canvas size and includes the model card."""

import copy
import io
import warnings
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
import onnx
import torch

from insulens.core.model_card import CARD_KEY, ModelCard
from insulens.export.folding import fold_input_scaling, fold_network
from insulens.nn.network import InferenceNetwork, Network
from insulens.nn.torch_backend import TorchBackend
from insulens.runtime.backends.onnx_backend import OnnxBackend
from insulens.runtime.backends.protocol import Backend, NetworkOutput
from insulens.runtime.backends.refiner_trailer import append_refiner
from insulens.system.errors import InsulensError
from insulens.system.filesystem import replace_atomically

_DYNAMIC_AXES = {
    "canvas": {1: "height", 2: "width"},
    "boxes": {1: "anchors"},
    "scores": {1: "anchors"},
    "features": {2: "rows", 3: "columns"},
}
_TOLERANCES = {"boxes": (0, 0.1), "scores": (0.01, 1e-6), "features": (0.01, 1e-3)}
"""Relative and absolute tolerances. Scores are near 0 on a canvas without objects."""


def write_onnx(
    network: Network,
    card: ModelCard,
    path: Path,
    update_card: Callable[[Backend], ModelCard] | None = None,
    refiner_bytes: bytes = b"",
) -> ModelCard:
    """Export `network` to `path` atomically, if ONNX Runtime reproduces the torch outputs.

    Args:
        network: Is not modified.
        card: The model card to store.
        path: The ONNX file to write.
        update_card: Receives a backend for the validated model and returns the card to store.
        refiner_bytes: A result of `serialize_refiner`, to store in the same file.

    Returns:
        The stored card.
    """
    with replace_atomically(path) as temporary_path:
        model, backend = write_validated_onnx(network, card, temporary_path, refiner_bytes)
        if update_card:
            card = update_card(backend)
            temporary_path.write_bytes(serialize_with_card(model, card, refiner_bytes))
    return card


def write_validated_onnx(
    network: Network, card: ModelCard, temporary_path: Path, refiner_bytes: bytes = b""
) -> tuple[onnx.ModelProto, OnnxBackend]:
    """Export `network` to `temporary_path`, run `validate_parity`, and return model and backend."""
    model = trace_network(network)
    temporary_path.write_bytes(serialize_with_card(model, card, refiner_bytes))
    backend = OnnxBackend(temporary_path)
    validate_parity(network, backend)
    return model, backend


def trace_network(network: Network) -> onnx.ModelProto:
    """Convert `network` to an ONNX model whose input is a 1×H×W×3 uint8 RGB canvas."""
    buffer = io.BytesIO()
    # The TorchScript exporter takes a second where the dynamo exporter takes half a minute.
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            InferenceNetwork(fold_network(network)).eval(),
            (torch.zeros(1, 64, 96, 3, dtype=torch.uint8),),
            buffer,  # type: ignore[arg-type]
            input_names=["canvas"],
            output_names=["boxes", "scores", "features"],
            dynamic_axes=_DYNAMIC_AXES,
            opset_version=18,
            dynamo=False,
        )
    model = onnx.load_from_string(buffer.getvalue())
    fold_input_scaling(model.graph)
    return model


def serialize_with_card(
    model: onnx.ModelProto, card: ModelCard, refiner_bytes: bytes = b""
) -> bytes:
    """Replace the metadata of `model` with `card`, and return the serialized model."""
    onnx.helper.set_model_props(model, {CARD_KEY: card.to_json()})
    model_bytes = model.SerializeToString()
    return append_refiner(model_bytes, refiner_bytes) if refiner_bytes else model_bytes


def validate_parity(network: Network, backend: Backend) -> None:
    """Raise `InsulensError` if `backend` differs from `network` by more than rounding error."""
    # The size differs from the traced size, to detect shapes that were recorded as constants.
    noise = np.random.default_rng(0).integers(0, 256, (20, 16, 3), np.uint8)
    canvas = np.asarray(cv2.resize(noise, (128, 160), interpolation=cv2.INTER_CUBIC), np.uint8)
    network = copy.deepcopy(network).cpu()
    reference_backend = TorchBackend(network, backend.card)
    expected_output = reference_backend(canvas)
    # An undertrained network amplifies rounding error; a weight perturbation measures how much.
    generator = torch.Generator().manual_seed(0)
    for parameter in network.parameters():
        parameter.data *= 1 + 1e-6 * torch.randn(parameter.shape, generator=generator)
    perturbed_output = reference_backend(canvas)
    for name, expected, perturbed, actual in zip(
        NetworkOutput._fields, expected_output, perturbed_output, backend(canvas), strict=True
    ):
        assert expected is not None and perturbed is not None and actual is not None
        relative_tolerance, absolute_tolerance = _TOLERANCES[name]
        absolute_tolerance += 10 * np.abs(perturbed - expected).max()
        tolerance = absolute_tolerance + relative_tolerance * np.abs(expected)
        if actual.shape != expected.shape or not (np.abs(actual - expected) <= tolerance).all():
            raise InsulensError(
                f"the output `{name}` differs between the ONNX model and the torch model, so no "
                "file was written: check that the training did not diverge"
            )
