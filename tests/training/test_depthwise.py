import pytest
import torch
from torch import nn

from insulens.training.depthwise import replace_depthwise_layers


@pytest.mark.parametrize(
    ("kernel_size", "stride"), [(3, 2), (5, 1), (5, 2), (7, 1), ((3, 5), (1, 2))]
)
@pytest.mark.parametrize("size", [(8, 8), (9, 6)])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 0.02)])
def test_replaced_layer_matches_conv2d_output_and_gradients(
    kernel_size, stride, size, dtype, tolerance
):
    torch.manual_seed(0)
    reference = nn.Conv2d(6, 6, kernel_size, stride, padding=(1, 2), groups=6, bias=False)
    network = nn.Sequential(reference)
    replace_depthwise_layers(network)
    assert not isinstance(network[0], nn.Conv2d)
    assert network.get_parameter("0.weight") is reference.weight

    x = torch.randn(2, 6, *size, requires_grad=True)
    expected_output, actual_output = reference(x), network(x.to(dtype))
    output_gradient, inputs = torch.randn_like(expected_output), (x, reference.weight)
    expected_gradients = torch.autograd.grad(expected_output, inputs, output_gradient)
    actual_gradients = torch.autograd.grad(actual_output, inputs, output_gradient.to(dtype))
    for expected, actual in zip(
        (expected_output, *expected_gradients), (actual_output, *actual_gradients), strict=True
    ):
        assert (expected - actual).abs().max() <= tolerance * expected.abs().max()
