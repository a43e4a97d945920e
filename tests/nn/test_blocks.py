"""Compares each block with a direct implementation of its formula."""

import math

import pytest
import torch
from torch.nn import functional as F

from benchmarks.dynamic_conv import FORMS
from insulens.config.spec import ModelSpec
from insulens.nn.blocks import SelfAttention, build_batch_norm, build_spd_conv
from insulens.nn.cdgc import CoordinateAttention, DynamicConv, set_temperature
from insulens.nn.csram import CRU, SRU, ChannelSpatialAttention
from insulens.nn.head import Head, decode_boxes
from insulens.nn.lseam import LSEAM


@pytest.fixture(autouse=True)
def seed_and_disable_gradients():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def assert_close(actual, expected):
    torch.testing.assert_close(actual, expected, atol=2e-5, rtol=1e-4)


@pytest.mark.parametrize("kernel", [3, 1])
def test_spd_conv_equals_space_to_depth_then_convolution(kernel):
    layer, x = build_spd_conv(3, 8, kernel, "silu").conv, torch.randn(2, 3, 12, 8)
    rearranged = F.pixel_unshuffle(x, 2)
    assert_close(
        layer(x), F.conv2d(rearranged, F.pixel_unshuffle(layer.weight, 2), padding=kernel // 2)
    )


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
def test_dynamic_convolution_forms_equal_weighted_kernel_sum(form, memory_format):
    dynamic, norm = DynamicConv(8, 16).to(memory_format=memory_format), build_batch_norm(16).eval()
    for values in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
        values.uniform_(0.5, 2)
    dynamic.temperature.fill_(3)
    images = (torch.randn(3, 8, 6, 10) + 4 * torch.randn(3, 8, 1, 1)).to(
        memory_format=memory_format
    )
    expected = []
    for x in images:
        weights = (dynamic.router(x.mean((1, 2))) / 3).softmax(0)
        kernel = sum(
            weight * w for weight, w in zip(weights, dynamic.kernels.chunk(4), strict=True)
        )
        expected.append(norm(F.conv2d(x[None], kernel, padding=2, groups=4)))
    layer = FORMS[form](dynamic, norm)
    assert_close(layer(images[:1]), expected[0])
    assert_close(norm(dynamic(images)), torch.cat(expected))
    routing_weights = (dynamic.router(images.mean((2, 3))) / 3).softmax(1)
    assert_close(norm(dynamic.mix_outputs(images, routing_weights)), torch.cat(expected))


@pytest.mark.parametrize(("warmup_progress", "temperature"), [(0, 30), (0.5, 15.5), (1, 1), (2, 1)])
def test_temperature_anneals_from_30_to_1_in_state_dict(warmup_progress, temperature):
    dynamic = DynamicConv(8, 8)
    set_temperature(dynamic, warmup_progress)
    assert dynamic.state_dict()["temperature"] == temperature


def test_coordinate_attention_gates_by_row_and_column():
    block, x = CoordinateAttention(8).eval(), torch.randn(2, 8, 3, 5)
    rows = block.row_conv(block.joint_transform(x.mean(3, keepdim=True))).sigmoid()
    columns = block.column_conv(block.joint_transform(x.mean(2, keepdim=True))).sigmoid()
    assert_close(block(x), x * rows * columns)


def test_lseam_weights_channels_by_mean_of_three_strided_paths():
    block, x = LSEAM(32, "silu").train(), torch.randn(2, 32, 21, 21)
    outputs = [path(x) for path in block.paths]
    assert [y.shape[2] for y in outputs] == [7, 5, 3]
    z = torch.stack([y.mean((2, 3)) for y in outputs]).mean(0)
    gate = ((z @ block.gate[0].weight.T).relu() @ block.gate[2].weight.T).sigmoid()
    assert_close(block(x), x * gate[..., None, None])


def test_self_attention_matches_torch():
    block, x = SelfAttention(128).train(), torch.randn(2, 128, 3, 4)
    attended, values = [], []
    for head in block.qkv(x).flatten(2).split(128, 1):
        q, k, v = head.mT.split([32, 32, 64], 2)
        attended.append(F.scaled_dot_product_attention(q, k, v).mT)
        values.append(v.mT)
    o, v = (torch.cat(parts, 1).reshape(x.shape) for parts in (attended, values))
    assert_close(block(x), block.output_conv(o + block.positional_encoding(v)))


@pytest.mark.parametrize("gamma_mean", [1, -1])
def test_sru_adds_informative_and_redundant_halves_crosswise(gamma_mean):
    block, x = SRU(16), torch.randn(2, 16, 5, 4)
    gamma = block.norm.weight.normal_(gamma_mean, 1)
    z = F.group_norm(x, 4, gamma, block.norm.bias.normal_(), 1e-5)
    mask = (z * (gamma / gamma.sum())[:, None, None]).sigmoid() > 0.5
    (a1, b1), (a2, b2) = (z * mask).chunk(2, 1), (z * ~mask).chunk(2, 1)
    assert_close(block(x), torch.cat([a1 + b2, b1 + a2], 1))


def test_sru_is_continuous_where_mask_changes():
    block, x = SRU(16), torch.randn(1, 16, 64, 64)
    perturbed = x + 1e-3 * torch.randn_like(x).sign()
    assert ((block.norm(x) > 0) != (block.norm(perturbed) > 0)).sum() > 10
    assert (block(x) - block(perturbed)).abs().max() < 3e-3


def test_sru_has_gradients_when_scales_sum_to_zero():
    block = SRU(8)
    block.norm.weight[4:] = -1
    with torch.enable_grad():
        block(torch.randn(2, 8, 3, 3)).square().sum().backward()
    assert block.norm.weight.grad.isfinite().all() and block.norm.weight.grad.all()


def test_cru_weights_branches_by_softmax():
    block, x = CRU(16), torch.randn(2, 16, 5, 4) + torch.randn(2, 16, 1, 1)
    upper, lower = block.upper_squeeze(x[:, :8]), block.lower_squeeze(x[:, 8:])
    upper_output = block.group_conv(upper) + block.upper_pointwise(upper)
    branches = torch.stack([upper_output, torch.cat([block.lower_pointwise(lower), lower], 1)])
    assert_close(block(x), (branches * branches.mean((3, 4), keepdim=True).softmax(0)).sum(0))


@pytest.mark.parametrize("parallel", [False, True])
def test_channel_spatial_attention_runs_in_series_or_parallel(parallel):
    block, x = ChannelSpatialAttention(32, parallel), torch.randn(2, 32, 6, 5)
    pooled = (F.adaptive_avg_pool2d(x, 1), F.adaptive_max_pool2d(x, 1))
    channel_output = (
        x * sum(block.channel.mlp(p.flatten(1)) for p in pooled).sigmoid()[..., None, None]
    )
    y = x if parallel else channel_output
    spatial_output = y * block.spatial.conv(torch.stack([y.amax(1), y.mean(1)], 1)).sigmoid()
    assert_close(block(x), channel_output + spatial_output if parallel else spatial_output)


def test_head_outputs_row_major_anchors_with_prior_bias():
    head = Head(ModelSpec(), (16, 16, 16), class_count=3).eval()
    maps = [torch.randn(2, 16, 64 // stride, 96 // stride) for stride in (8, 16, 32)]
    bins, logits, anchors, strides = head(maps)
    row = 8 * 12 + 2 * 6 + 5
    assert (len(anchors), anchors[row].tolist(), strides[row]) == (126, [88, 40], 16)
    assert_close(bins[1, row].flatten(), head.box_branches[1](maps[1])[1, :, 2, 5])
    assert_close(logits[1, row], head.class_branches[1](maps[1])[1, :, 2, 5])
    assert head.class_branches[1][-1].bias[0] == pytest.approx(math.log(5 / 3 / 40**2))


def test_decode_boxes_uses_expected_distance():
    bins = torch.full((1, 4, 16), -50.0)
    bins[0, [0, 1, 2, 3, 3], [1, 2, 15, 4, 5]] = 0
    box = decode_boxes(bins, torch.tensor([[20.0, 36.0]]), torch.tensor([[8.0]]))
    assert_close(box, torch.tensor([[12.0, 20.0, 140.0, 72.0]]))
