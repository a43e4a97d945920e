"""Trainable weights in a safetensors file, with the model card in its header."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from insulens.config.spec import ModelSpec
from insulens.core.model_card import CARD_KEY, ModelCard, resolve_model_file
from insulens.nn.network import Network
from insulens.system.errors import InsulensError
from insulens.system.filesystem import write_atomically

_RENAMED_ATTRIBUTES = {
    # Network, YoloBackbone, Neck and Head
    "slots": "attention_blocks",
    "fine": "p3",
    "middle": "p4",
    "coarse": "p5",
    "merge_middle": "top_down_p4",
    "down_fine": "downsample_p3",
    "down_middle": "downsample_p4",
    "boxes": "box_branches",
    "classes": "class_branches",
    # blocks.py
    "enter": "input_conv",
    "leave": "output_conv",
    "deep": "main_path",
    "short": "shortcut",
    "position": "positional_encoding",
    "attend": "attention",
    "feed": "feed_forward",
    # cdgc.py
    "bank": "kernels",
    "shared": "joint_transform",
    "rows": "row_conv",
    "columns": "column_conv",
    # csram.py
    "upper": "upper_squeeze",
    "lower": "lower_squeeze",
    "grouped": "group_conv",
    "point": "upper_pointwise",
    "cheap": "lower_pointwise",
}
"""Maps the module attribute names in files of releases up to 0.4.0 to the current names."""


def migrate_state_dict(state_dict: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Rename the keys of a stored `Network` state dict to the current attribute names.

    Args:
        state_dict: Tensors from a model or checkpoint file of any release.

    Returns:
        The same tensors in the same order. Current keys, the keys inside a timm backbone and the
        keys of objects other than a `Network` are unchanged.
    """
    return {_migrate_key(key): tensor for key, tensor in state_dict.items()}


def _migrate_key(key: str) -> str:
    is_network_key = key.startswith(("backbone.", "neck.", "slots.", "head."))
    if not is_network_key or key.startswith("backbone.body."):
        return key
    return ".".join(_RENAMED_ATTRIBUTES.get(name, name) for name in key.split("."))


def save_model(network: Network, card: ModelCard, path: Path, half: bool = False) -> None:
    """Write a model atomically.

    Args:
        network: Its state dict is stored.
        card: Is stored as JSON in the header.
        path: The safetensors file to write.
        half: Store tensors of two or more dimensions as float16.
    """
    tensors = network.state_dict()
    if half:
        # Vectors stay float32: they are small, and variances can exceed the float16 maximum.
        tensors = {key: x.half() if x.dim() > 1 else x for key, x in tensors.items()}
    write_tensors(path, tensors, {CARD_KEY: card.to_json()})


def load_model(path: Path | str | None = None) -> tuple[Network, ModelCard]:
    """Load a model with trainable weights.

    Args:
        path: A safetensors file or a training's output directory. None is the bundled model.

    Returns:
        The network, on the CPU and in evaluation mode, and its model card.
    """
    model_path = resolve_model_file(path, ".safetensors")
    card = read_card(model_path)
    try:
        network = Network(msgspec.convert(card.network, ModelSpec), len(card.classes))
        network.load_state_dict(migrate_state_dict(read_tensors(model_path)))
    except (msgspec.ValidationError, RuntimeError):
        raise InsulensError(
            f"the weights in {model_path} do not match the architecture in its model card: pass a "
            "file that `train` wrote, or upgrade insulens"
        ) from None
    return network.eval(), card


def read_card(model_path: Path) -> ModelCard:
    """Return the card of the safetensors model file `model_path`."""
    if model_path.suffix.lower() == ".onnx":
        raise InsulensError(
            f"{model_path} contains no trainable weights: pass the training's output directory or "
            "its model.safetensors"
        )
    header = read_header(model_path)
    if CARD_KEY not in header:
        raise InsulensError(
            f"{model_path} has no model card: pass a model.safetensors that `train` wrote"
        )
    return ModelCard.from_json(header[CARD_KEY])


def write_tensors(path: Path, tensors: dict[str, Tensor], header: dict[str, str]) -> None:
    """Write `tensors` and the metadata `header` atomically to the safetensors file `path`."""
    write_atomically(path, save({key: x.cpu().contiguous() for key, x in tensors.items()}, header))


def read_tensors(path: Path) -> dict[str, Tensor]:
    """Return the tensors in the safetensors file `path`, on the CPU, under their stored keys."""
    with _open_safetensors(path) as file:
        return {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118


def read_header(path: Path) -> dict[str, str]:
    """Return the metadata of the safetensors file `path` without reading its tensors."""
    with _open_safetensors(path) as file:
        return file.metadata() or {}


def _open_safetensors(path: Path) -> Any:
    try:
        return safe_open(path, "pt")
    except SafetensorError as error:
        raise InsulensError(
            f"{path} is not a valid safetensors file ({error}): pass a file that `train` wrote"
        ) from None
