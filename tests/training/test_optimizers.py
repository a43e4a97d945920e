import pytest
import torch

from insulens.config.presets import PRESETS
from insulens.nn.network import Network
from insulens.training.optimizers import Muon, NetworkOptimizer, orthogonalize_matrix


def test_sgd_during_warmup_interpolates_lr_and_decays_only_weights():
    recipe = PRESETS["lid-yolo"]
    optimizer = NetworkOptimizer(Network(recipe.model, 4), recipe.schedule, False)
    optimizer.step(lr_factor=1, warmup_progress=0.5)
    groups = optimizer.optimizers[0].param_groups
    actual = sorted((group["lr"], group["weight_decay"], group["momentum"]) for group in groups)
    expected = [(0.005, 0, 0.8685), (0.005, 0.0005625, 0.8685), (0.055, 0, 0.8685)]
    assert actual == [pytest.approx(row) for row in expected]


@pytest.mark.parametrize("shape", [(16, 64), (64, 16)])
def test_orthogonalization_preserves_singular_vectors_and_normalizes_singular_values(shape):
    matrix = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    u, _, v = torch.linalg.svd(matrix, full_matrices=False)
    sigma = u.T @ orthogonalize_matrix(matrix) @ v.T
    assert torch.allclose(sigma, torch.eye(16), atol=0.35)
    assert torch.allclose(sigma, sigma.diag().diag(), atol=1e-3)


def test_muon_matches_torch_on_convolutions_of_equal_and_different_shapes():
    generator = torch.Generator().manual_seed(0)
    shapes = [(8, 4, 3, 3), (32, 8, 1, 1), (8, 4, 3, 3)]
    weights = [torch.randn(shape, generator=generator) for shape in shapes]
    matrices = [weight.flatten(1).clone() for weight in weights]
    weights = [weight.to(memory_format=torch.channels_last) for weight in weights]
    options = {"lr": 0.1, "weight_decay": 0.5}
    optimizer = Muon([{"params": weights, **options}], momentum=0.9)
    reference = torch.optim.Muon(matrices, momentum=0.9, adjust_lr_fn="match_rms_adamw", **options)
    for _ in range(3):
        for weight, matrix in zip(weights, matrices, strict=True):
            matrix.grad = torch.randn(matrix.shape, generator=generator)
            weight.grad = torch.empty_like(weight).copy_(matrix.grad.view(weight.shape))
        optimizer.step()
        reference.step()
    for weight, matrix in zip(weights, matrices, strict=True):
        # The reference orthogonalizes in bfloat16.
        torch.testing.assert_close(weight.flatten(1), matrix, atol=0.005, rtol=0)


@pytest.mark.parametrize("rank", [1, 4, 32])
def test_orthogonalization_of_low_rank_matrix_is_bounded_in_bfloat16(rank):
    generator = torch.Generator().manual_seed(rank)
    left, right = (torch.randn(shape, generator=generator) for shape in [(32, rank), (rank, 288)])
    with torch.autocast("cpu", torch.bfloat16):
        result = orthogonalize_matrix(left @ right)
    assert 0.6 < torch.linalg.matrix_norm(result.float(), 2) < 1.4
