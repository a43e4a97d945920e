import pytest
import torch
from torch.distributions import Bernoulli, Categorical, kl_divergence

from insulens.losses.distillation import compute_distillation_loss
from insulens.nn.head import Prediction


def generate_prediction(seed):
    generator = torch.Generator().manual_seed(seed)
    bins, logits = (torch.randn(2, 5, *shape, generator=generator) for shape in ((4, 16), (3,)))
    return Prediction(bins, logits, None, None, None)


def test_loss_equals_kl_divergences_from_torch_distributions():
    student, teacher = generate_prediction(0), generate_prediction(1)
    weights = teacher.logits.sigmoid().amax(-1)
    class_term = kl_divergence(Bernoulli(logits=teacher.logits), Bernoulli(logits=student.logits))
    box_term = kl_divergence(Categorical(logits=teacher.bins), Categorical(logits=student.bins))
    expected = (class_term.sum() + (weights * box_term.mean(-1)).sum()) / weights.sum()
    assert compute_distillation_loss(student, teacher).item() == pytest.approx(
        expected.item(), rel=1e-5
    )
    assert compute_distillation_loss(teacher, teacher).item() == pytest.approx(0, abs=1e-6)
