import itertools

import msgspec
import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from insulens.config.presets import PRESETS, build_recipe
from insulens.config.spec import ModelSpec
from insulens.export.to_onnx import write_onnx
from insulens.losses.criterion import Criterion
from insulens.nn.backbones import TimmBackbone
from insulens.nn.network import Network, normalize_canvases
from insulens.nn.torch_backend import TorchBackend
from insulens.nn.weights import load_model, save_model
from insulens.runtime.backends.onnx_backend import OnnxBackend
from insulens.system.errors import InsulensError
from tests.nn.factories import build_model_card, build_random_network, generate_image

ALL_OPTIONS = {"bottleneck": "cdgc", "head": "lseam", "attention": "scrm", "loss.box": "wiou-v3"}
RECIPES = PRESETS | {"all options on timm": build_recipe("default", ALL_OPTIONS)}
TARGET_BOXES = torch.tensor([[[4.0, 4, 60, 60], [20, 8, 50, 24]]] * 2)


def compute_gradients(network, loss, labels):
    network.zero_grad()
    canvases = torch.tensor(np.stack([generate_image(64, 64, seed) for seed in (0, 1)]))
    class_ids = torch.tensor([labels] * 2)
    is_ignored = torch.zeros_like(class_ids, dtype=torch.bool)
    terms = Criterion(loss)(
        network(normalize_canvases(canvases)), TARGET_BOXES, class_ids, is_ignored
    )
    terms.sum().backward()
    assert all(weight.grad.isfinite().all() for weight in network.parameters())
    return terms.detach()


@pytest.mark.parametrize("name", RECIPES)
def test_recipe_trains_saves_and_exports(name, tmp_path):
    recipe = RECIPES[name]
    network = build_random_network(recipe.model).to(memory_format=torch.channels_last)
    assert (compute_gradients(network, recipe.loss, [0, 3]) > 0).all()
    assert next(network.parameters()).grad.any()
    box, classes, dfl = compute_gradients(network, recipe.loss, [-1, -1])
    assert box == dfl == 0 < classes

    card = build_model_card(network)
    save_model(network, card, tmp_path / "model.safetensors")
    loaded, loaded_card = load_model(tmp_path)
    assert loaded_card.to_json() == card.to_json()
    torch.testing.assert_close(loaded.state_dict(), network.state_dict(), rtol=0, atol=0)

    write_onnx(loaded, card, tmp_path / "model.onnx")
    torch_backend, onnx_backend = TorchBackend(network, card), OnnxBackend(tmp_path / "model.onnx")
    for canvas in (generate_image(32, 32), generate_image(96, 224)):
        expected, actual = torch_backend(canvas), onnx_backend(canvas)
        np.testing.assert_allclose(actual.boxes, expected.boxes, atol=0.02)
        np.testing.assert_allclose(actual.scores, expected.scores, rtol=2e-3, atol=3e-7)
        np.testing.assert_allclose(actual.features, expected.features, atol=1e-3)
    assert np.abs(torch_backend(generate_image(96, 224, seed=5)).boxes - expected.boxes).max() > 0.3


OPTION_VALUES = {
    "downsampling": ("conv", "spd", "spd-1x1"),
    "bottleneck": ("plain", "cdgc", "cdgc-plain-only"),
    "attention": ("scconv", "csram", "scrm"),
}


@pytest.mark.parametrize("family", ["yolo11", "yolov8"])
def test_every_pair_of_options_builds_valid_network(family):
    # The rows of a Latin square contain every pair of values.
    for i, j in itertools.product(range(3), repeat=2):
        selection = zip(OPTION_VALUES.items(), (i, j, (i + j) % 3), strict=True)
        options = {key: values[index] for (key, values), index in selection}
        head = "lseam" if (i + 2 * j) % 3 else "plain"
        network = Network(ModelSpec(family=family, head=head, **options), 5).eval()
        with torch.no_grad():
            prediction = network(torch.rand(2, 3, 32, 64))
        assert prediction.logits.shape == (2, 42, 5) and prediction.bins.isfinite().all()


def test_timm_backbone_loads_local_weights(tmp_path):
    import timm

    reference_model = timm.create_model("test_resnet")
    save_file(reference_model.state_dict(), tmp_path / "weights.safetensors")
    network = Network(ModelSpec(backbone="test_resnet", family="yolov8", attention="csram"), 2)
    network.backbone.load_pretrained(tmp_path / "weights.safetensors")
    assert torch.equal(
        network.backbone.body.layer4[0].conv1.weight, reference_model.layer4[0].conv1.weight
    )
    assert network(torch.rand(2, 3, 64, 64)).logits.shape == (2, 84, 2)


def test_unknown_backbone_error_names_backbone():
    with pytest.raises(InsulensError, match="no_such_net"):
        TimmBackbone(ModelSpec(backbone="no_such_net"))


def test_load_model_rejects_invalid_files(tmp_path):
    network = Network(ModelSpec(), 4)
    mismatched_card = msgspec.structs.replace(build_model_card(network), network={"head": "lseam"})
    save_model(network, mismatched_card, tmp_path / "mismatched.safetensors")
    (tmp_path / "truncated.safetensors").write_bytes(
        (tmp_path / "mismatched.safetensors").read_bytes()[:-9]
    )
    save_file({"x": torch.zeros(1)}, tmp_path / "third_party.safetensors")
    (tmp_path / "model.onnx").touch()
    for name, cause in {
        "mismatched.safetensors": "do not match",
        "truncated.safetensors": "not a valid",
        "third_party.safetensors": "no model card",
        "model.onnx": "no trainable weights",
        "absent.safetensors": "does not exist",
    }.items():
        with pytest.raises(InsulensError, match=cause):
            load_model(tmp_path / name)
