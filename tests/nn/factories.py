"""Factories for untrained networks, input images and model cards."""

import cv2
import msgspec
import numpy as np
import torch
from torch import nn

from insulens.core.model_card import ModelCard, assign_roles
from insulens.nn.cdgc import set_temperature
from insulens.nn.network import Network, normalize_canvases

CLASSES = ("insulator", "breakage", "flashover", "string_drop")


def generate_image(height, width, seed=0):
    patches = np.random.default_rng(seed).integers(0, 256, (height // 8, width // 8, 3), np.uint8)
    return cv2.resize(patches, (width, height))


def build_random_network(spec, variance_offset=0.02):
    """Build a network whose output depends on its input.

    With the default BatchNorm statistics the activations vanish, so any graph would match it.
    """
    torch.manual_seed(0)
    network = Network(spec, len(CLASSES))
    set_temperature(network, 0.95)
    batch_norms = [layer for layer in network.modules() if isinstance(layer, nn.BatchNorm2d)]
    with torch.no_grad():
        for layer in network.modules():
            if isinstance(layer, nn.BatchNorm2d | nn.GroupNorm):
                layer.weight.uniform_(0.5, 1)[::5] *= -1
                layer.bias.normal_(0, 0.3)
                layer.momentum = 1
        images = np.stack([generate_image(96, 96, seed) for seed in (1, 2)])
        network(normalize_canvases(torch.tensor(images)))
        for batch_norm in batch_norms:
            batch_norm.running_var += variance_offset
            batch_norm.momentum = 0.03
    return network.eval()


def build_model_card(network, **fields):
    return ModelCard(
        name="test",
        classes=CLASSES,
        roles=assign_roles(CLASSES),
        network=msgspec.to_builtins(network.spec),
        **fields,
    )
