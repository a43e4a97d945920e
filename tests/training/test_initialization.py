import pytest
import timm
import torch
from safetensors.torch import save_file

from insulens import InsulensError, train
from insulens.config.presets import build_recipe
from insulens.data.scenes import write_scenes
from insulens.nn.network import InferenceNetwork, Network
from insulens.nn.weights import load_model
from insulens.training.checkpoint import read_training_state
from insulens.training.initialization import initialize_weights
from tests.training.factories import FAST_SETTINGS, read_checkpoint_tensors


def test_fine_tuning_transfers_output_rows_by_class_name(finished_run, tmp_path):
    counts = {"train": 4, "val": 2}
    data = write_scenes(tmp_path / "data", counts, style="pins_and_strings", size=(96, 96))
    settings = FAST_SETTINGS | {"rate": 1e-12, "frozen_stem": False}
    run_directory = train(data, tmp_path / "run", epochs=1, settings=settings, start=finished_run)
    tuned_model, start_model = load_model(run_directory), load_model(finished_run)
    assert tuned_model[1].get_classes_with_role("healthy") == ("zc",)
    output_rows = (
        network.head.class_branches[0][-1].weight[card.classes.index("insulator")]
        for network, card in (tuned_model, start_model)
    )
    assert torch.allclose(*output_rows, atol=1e-6)


@pytest.mark.usefixtures("skip_export")
@pytest.mark.parametrize(
    ("style", "settings", "is_frozen"),
    [("easy", {}, True), ("easy", {"frozen": 0}, False), ("pins_and_strings", {}, False)],
)
def test_backbone_is_frozen_for_few_photos_of_known_classes(
    finished_run, tmp_path, style, settings, is_frozen
):
    data = write_scenes(tmp_path / "data", {"train": 8, "val": 2}, style=style, size=(96, 96))
    settings = FAST_SETTINGS | settings
    run_directory = train(data, tmp_path / "run", epochs=1, settings=settings, start=finished_run)
    key = "backbone.body.blocks.1.0.conv.weight"
    start_weight = load_model(finished_run)[0].state_dict()[key]
    tuned_weight = read_checkpoint_tensors(run_directory)[f"kept/{key}"]
    assert torch.allclose(tuned_weight, start_weight, atol=1e-7) == is_frozen
    assert read_training_state(run_directory).step_count == 1


def test_start_model_with_different_backbone_is_rejected(dataset_directory, finished_run, tmp_path):
    with pytest.raises(InsulensError, match="different backbone"):
        train(dataset_directory, tmp_path, preset="yolo11n", start=finished_run)


@pytest.mark.usefixtures("skip_export")
def test_backbone_file_is_loaded_and_stem_stays_frozen(dataset_directory, tmp_path):
    pretrained_state = timm.create_model("mobilenetv4_conv_small").state_dict()
    backbone_path = tmp_path / "backbone.safetensors"
    save_file(pretrained_state, backbone_path)
    settings = FAST_SETTINGS | {"pretrained": True, "backbone_file": str(backbone_path)}
    run_directory = train(dataset_directory, tmp_path / "run", epochs=1, settings=settings)
    tensors = read_checkpoint_tensors(run_directory)

    def is_unchanged(key):
        return torch.equal(tensors[f"kept/backbone.body.{key}"], pretrained_state[key])

    assert all(map(is_unchanged, ["conv_stem.weight", "bn1.running_var", "blocks.0.1.conv.weight"]))
    assert not is_unchanged("blocks.1.0.conv.weight")


@pytest.mark.parametrize(("head_prior", "expected_side"), [("yolo", 120), ("small", 19.4)])
def test_head_prior_sets_initial_box_size(head_prior, expected_side):
    recipe = build_recipe("yolo11n", {"head_prior": head_prior})
    network = Network(recipe.model, 2)
    initialize_weights(network, ("insulator", "breakage"), recipe, None)
    boxes, _, _ = InferenceNetwork(network).eval()(torch.zeros(1, 64, 64, 3, dtype=torch.uint8))
    # The distances are geometrically or uniformly distributed over 0 to 15 strides of 8 px.
    assert (boxes[0, 0, 2:] - boxes[0, 0, :2]).tolist() == pytest.approx([expected_side] * 2, 0.01)


def test_head_prior_does_not_overwrite_start_model(finished_run):
    start_network, card = load_model(finished_run)
    network = Network(start_network.spec, len(card.classes))
    recipe = build_recipe(settings={"head_prior": "small"})
    initialize_weights(network, card.classes, recipe, finished_run / "model.safetensors")
    torch.testing.assert_close(network.head.state_dict(), start_network.head.state_dict())
