"""Weight initialization from a trained model or a pretrained backbone."""

import logging
from pathlib import Path

import torch

from insulens.config.recipe import Recipe
from insulens.nn.backbones import TimmBackbone
from insulens.nn.network import Network
from insulens.nn.weights import load_model
from insulens.system.errors import InsulensError

logger = logging.getLogger(__name__)


def initialize_weights(
    network: Network, classes: tuple[str, ...], recipe: Recipe, start_model_path: Path | None
) -> None:
    """Load `start_model_path` into `network`, or else initialize it as `recipe` specifies."""
    if start_model_path:
        transfer_weights(network, classes, start_model_path)
        return
    if recipe.head_prior == "small":
        network.head.set_small_object_prior()
    if isinstance(network.backbone, TimmBackbone) and recipe.pretrained:
        file = recipe.backbone_file
        network.backbone.load_pretrained(Path(file).expanduser() if file else None)


def load_companion_model(key: str, path: str, classes: tuple[str, ...]) -> Network:
    """Load the model that the recipe field `key` names, which must have exactly `classes`."""
    network, card = load_model(path)
    if card.classes != classes:
        raise InsulensError(
            f"{key} {path} has the classes {', '.join(card.classes)}, and the dataset has "
            f"{', '.join(classes)}: use a {key} with the same classes in the same order"
        )
    return network


@torch.no_grad()
def transfer_weights(network: Network, classes: tuple[str, ...], source_path: Path) -> None:
    """Copy every tensor with a compatible shape from the model at `source_path` into `network`.

    Args:
        network: The network to modify.
        classes: The class names of `network`. Rows of the class output layers are matched to the
            source model's by case-insensitive name.
        source_path: A safetensors model file.

    Raises:
        InsulensError: Fewer than half of the backbone's tensors are compatible.
    """
    source_network, source_card = load_model(source_path)
    target_state, source_state = network.state_dict(), source_network.state_dict()
    source_indices = {name.casefold(): index for index, name in enumerate(source_card.classes)}
    class_index_map = {
        index: source_indices[name.casefold()]
        for index, name in enumerate(classes)
        if name.casefold() in source_indices
    }
    output_prefixes = tuple(
        f"head.class_branches.{level}.{len(branch) - 1}."  # type: ignore[arg-type]
        for level, branch in enumerate(network.head.class_branches)
    )
    copied_keys = set()
    for key in target_state.keys() & source_state.keys():
        target, source = target_state[key], source_state[key]
        if key.startswith(output_prefixes) and target.shape[1:] == source.shape[1:]:
            target[list(class_index_map)] = source[list(class_index_map.values())]
        elif target.shape == source.shape:
            target.copy_(source)
        elif target.shape == (*source.shape[:2], 6, 6) and source.shape[2:] == (3, 3):
            # At offset (1, 1), SPDConv's 6×6 kernel reproduces a 3×3 stride-2 convolution exactly.
            target.zero_()[..., 1:4, 1:4] = source
        else:
            continue
        copied_keys.add(key)
    backbone_keys = [key for key in target_state if key.startswith("backbone.")]
    if len(copied_keys.intersection(backbone_keys)) < len(backbone_keys) / 2:
        raise InsulensError(
            f"start model {source_path} has a different backbone: "
            "use the preset that it was trained with"
        )
    logger.info(
        "Starting from %s: copied %d of %d tensors and %d of %d classes",
        source_path,
        len(copied_keys),
        len(target_state),
        len(class_index_map),
        len(classes),
    )
