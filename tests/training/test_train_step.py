import numpy as np
import pytest
import torch

from insulens import Detector, train
from insulens.config.presets import build_recipe
from insulens.nn.network import Network, normalize_canvases
from insulens.nn.weights import load_model
from insulens.training.checkpoint import read_training_state
from insulens.training.train_step import TrainStep

requires_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="requires a GPU")
PAPER_PRESETS = ["lid-yolo", "csram-yolo"]


def build_step_and_batch(preset, device, **settings):
    recipe = build_recipe(preset, {"compile": False} | settings)
    train_step = TrainStep(Network(recipe.model, 2), recipe, False, torch.device(device))
    canvases = torch.randint(256, (2, 64, 64, 3), dtype=torch.uint8)
    boxes, class_ids = torch.tensor([[[8.0, 8, 40, 48]]] * 2), torch.tensor([[0], [-1]])
    is_ignored = torch.zeros(2, 1, dtype=torch.bool)
    return train_step, [x.to(device) for x in (canvases, boxes, class_ids, is_ignored)]


@pytest.mark.parametrize("preset", PAPER_PRESETS)
def test_step_reads_no_tensor_value_on_host(preset):
    # Tensors on the meta device have shapes but no values, so reading a value raises.
    train_step, batch = build_step_and_batch(preset, "meta")
    assert train_step.accumulate_gradients(*batch).shape == (3,)
    train_step.apply_gradients(1, 1, 1)
    assert all(weight.grad is None for weight in train_step.network.parameters())


@requires_cuda
@pytest.mark.parametrize("preset", ["default", *PAPER_PRESETS])
def test_step_on_cuda_does_not_synchronize(preset):
    train_step, batch = build_step_and_batch(preset, "cuda")
    try:
        for step_number, debug_mode in enumerate(["default", "error"], 1):
            torch.cuda.set_sync_debug_mode(debug_mode)
            loss_terms = train_step.accumulate_gradients(*batch)
            train_step.apply_gradients(step_number, 1, 1)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert loss_terms.isfinite().all()


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=requires_cuda)])
def test_trained_onnx_model_on_cpu_matches_trained_weights(
    dataset_directory, tmp_path, request, device
):
    if device == "cpu":
        run_directory = request.getfixturevalue("finished_run")
    else:
        settings = {"size": 64, "pretrained": False}
        run_directory = train(
            dataset_directory, tmp_path, epochs=2, device=device, settings=settings
        )
    assert read_training_state(run_directory).step_count > 0
    canvas = np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)
    with torch.no_grad():
        prediction = load_model(run_directory)[0](normalize_canvases(torch.tensor(canvas)[None]))
    actual_scores = Detector.load(run_directory).backend(canvas).scores
    np.testing.assert_allclose(actual_scores, prediction.logits[0].sigmoid(), rtol=1e-2)


@requires_cuda
@pytest.mark.parametrize("preset", ["default", *PAPER_PRESETS])
def test_cuda_graph_accumulates_same_gradients_as_eager_mode(preset):
    gradients = []
    for uses_graph in (False, True):
        torch.manual_seed(0)
        train_step, batch = build_step_and_batch(preset, "cuda", compile=uses_graph, mixed=False)
        train_step.freeze_backbone(False)
        for shift in range(5):
            train_step.accumulate_gradients(batch[0].roll(shift, 1), batch[1] + shift, *batch[2:])
        weights = train_step.network.parameters()
        gradients.append(torch.cat([weight.grad.flatten() for weight in weights]))
    assert (gradients[0] - gradients[1]).norm() < 0.02 * gradients[0].norm()
