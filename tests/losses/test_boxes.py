from typing import get_args

import pytest
import torch
from torchvision import ops

from insulens.config import spec
from insulens.config.spec import LossSpec
from insulens.losses.boxes import BoxLoss, compute_wiou_gain

BOXES = [[1, 1, 5, 5], [12, 8, 47, 34], [0, 0, 2, 2], [3, 4, 5, 8], [0, 4, 12, 6]]
TARGETS = [[2, 2, 6, 6], [10, 10, 50, 30], [4, 1, 7, 5], [0, 0, 10, 10], [5, 0, 7, 10]]
# Each loss on the five pairs with the running mean at 0.5, then its gradient at the second.
VECTORS = """
iou         .60869565 .30693069 1         .92        .9         .01568474 -.02401725 -.01568474 .02401725
giou        .68869565 .33577685 1.54285714 .92       1.56666667 .02145397 -.02771548 -.02145397 .02771548
ciou        .64869565 .30796520 1.32776875 .93182996 1.13468191 .01554079 -.02366730 -.01598016 .02454603
mpdiou      .68869565 .32142981 1.68918919 1.19      1.23606557 .01744221 -.02544346 -.01832094 .02720093
nwd         .11111111 .02020821 .68        .21259843 .67213115  .00239998 -.00239998 -.00359997 .00479996
nwd-mpdiou  .33712245 .22897566 .68        .29079055 .72852459  .01282529 -.01837071 -.01380262 .02032538
half        .39990338 .17081901 1.18459459 .70129921 .95409836  .00992109 -.01392172 -.01096046 .01600044
iou-squared .19955033 .16489852 .68        .21885380 .67777049  .00962544 -.01346880 -.01067112 .01556015
iou-root    .47241522 .27097756 .68        .48904934 .85046287  .01492275 -.02158386 -.01585529 .02344894
wiou-v1     .63353699 .30709931 1.38777633 .92924615 .9         .01562589 -.02389552 -.01576082 .02416538
wiou-v3     .80721554 .29065154 1.75785002 1.20000075 1.16653583 .01478899 -.02261571 -.01491669 .02287112
focal-wiou  .52336378 .13381563 1.46081719 .95650993 .91967290  .00680883 -.01041225 -.00686763 .01052984
"""  # noqa: E501
EXPECTED = {
    name: list(map(float, values)) for name, *values in map(str.split, VECTORS.strip().splitlines())
}


def build_loss(name):
    is_loss_name = name in get_args(spec.BoxLoss)
    return BoxLoss(LossSpec(box=name) if is_loss_name else LossSpec(box="nwd-mpdiou", beta=name))


def build_pairs(dtype=torch.float64):
    return torch.tensor(BOXES, dtype=dtype, requires_grad=True), torch.tensor(TARGETS, dtype=dtype)


def generate_boxes(seed, count=500):
    corner, size = torch.rand(2, count, 2, generator=torch.Generator().manual_seed(seed)).double()
    return torch.cat([20 * corner, 20 * corner + 30 * size + 0.5], 1)


def test_every_loss_has_test_vector():
    assert EXPECTED.keys() == {*get_args(spec.BoxLoss), *get_args(spec.Beta)}


@pytest.mark.parametrize("name", EXPECTED)
def test_values_and_gradients_match_test_vectors(name):
    loss, (boxes, targets) = build_loss(name).eval(), build_pairs()
    loss.mean.fill_(0.5)
    values = loss(boxes, targets)
    values[1].backward()
    assert values.tolist() + boxes.grad[1].tolist() == pytest.approx(EXPECTED[name], abs=1e-6)
    assert loss(targets, targets).tolist() == pytest.approx([0] * 5, abs=1e-6)
    assert loss.mean == 0.5


@pytest.mark.parametrize(
    ("name", "oracle"),
    [
        ("iou", lambda a, b: 1 - ops.box_iou(a, b).diagonal()),
        ("giou", ops.generalized_box_iou_loss),
        ("ciou", ops.complete_box_iou_loss),
    ],
)
def test_losses_match_torchvision(name, oracle):
    boxes, targets = generate_boxes(0).requires_grad_(), generate_boxes(1)
    actual, expected = build_loss(name)(boxes, targets), oracle(boxes, targets)
    torch.testing.assert_close(actual, expected, atol=1e-6, rtol=0)
    gradients = [torch.autograd.grad(values.sum(), boxes) for values in (actual, expected)]
    torch.testing.assert_close(*gradients, atol=1e-6, rtol=0)


@pytest.mark.parametrize("name", EXPECTED)
def test_losses_are_scale_and_translation_invariant(name):
    loss, boxes, targets = build_loss(name).eval(), generate_boxes(2), generate_boxes(3)
    transformed = loss(32 * boxes + 100, 32 * targets + 100)
    torch.testing.assert_close(transformed, loss(boxes, targets), atol=1e-5, rtol=0)


@pytest.mark.parametrize("name", EXPECTED)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_degenerate_and_large_boxes_give_finite_losses(name, dtype):
    degenerate = [
        [0, 0, 0, 0],
        [3, 3, 3, 3],
        [1, 2, 1, 9],
        [1, 2, 9, 2],
        [1, 2, 5, 9],
        [0, 0, 2048, 1024],
    ]
    degenerate = torch.tensor(degenerate, dtype=dtype)
    boxes, targets = degenerate.repeat(6, 1).requires_grad_(), degenerate.repeat_interleave(6, 0)
    loss = build_loss(name)
    with torch.autocast("cpu", torch.bfloat16):
        values = loss(boxes, targets)
    values.sum().backward()
    assert values.dtype == torch.float32
    assert values.isfinite().all() and loss.mean.isfinite()
    # A zero-area box's gradient reaches 1e7, which is a reason why boxes are decoded in float32.
    assert dtype == torch.float16 or boxes.grad.isfinite().all()


def test_running_mean_is_updated_before_use():
    loss = build_loss("focal-wiou")
    expected = [0.38736398, 0.08164274, 1.38903249, 0.86409653, 0.82024809]
    assert loss(*build_pairs()).tolist() == pytest.approx(expected, abs=1e-6)
    assert loss.mean.item() == pytest.approx(0.99747125, abs=1e-7)


def test_running_mean_ignores_padding_and_is_restored_from_state_dict():
    loss, resumed = build_loss("wiou-v3"), build_loss("wiou-v3")
    loss(*build_pairs(), torch.tensor([False, True, False, False, False]))
    loss(*build_pairs(), torch.zeros(5, dtype=torch.bool))
    resumed.load_state_dict(loss.state_dict())
    assert resumed.mean.item() == pytest.approx(0.99 + 0.01 * 0.30693069, abs=1e-7)


def test_focal_gain_is_one_at_mean_and_peaks_above_it():
    outlier_degree = torch.linspace(0, 5, 50_001, dtype=torch.float64)
    gain = compute_wiou_gain(outlier_degree, 1.9, 1)
    actual = gain[10_000].item(), gain.max().item(), outlier_degree[gain.argmax()].item()
    assert actual == pytest.approx((1, 1.08899, 1.55799), abs=1e-4)
