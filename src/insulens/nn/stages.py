"""Builders of the CSP stages that a `ModelSpec` selects: C2f, C3k2 and their CDGC variants."""

from torch import nn

from insulens.config.spec import ModelSpec
from insulens.nn.blocks import CSP, Activation, C3k, Conv, Residual
from insulens.nn.cdgc import build_cdgc_layers


def build_c2f(
    spec: ModelSpec, in_channels: int, out_channels: int, unit_count: int, residual: bool
) -> CSP:
    """Build YOLOv8's C2f stage.

    Args:
        spec: Selects the bottleneck type and the activation.
        in_channels: Channel count of the input.
        out_channels: Channel count of the output.
        unit_count: Number of bottlenecks.
        residual: Whether each bottleneck has a skip connection.

    Returns:
        A module from N×in_channels×H×W to N×out_channels×H×W.
    """
    hidden_channels, use_cdgc = out_channels // 2, spec.bottleneck != "plain"
    units = (
        _build_bottleneck(hidden_channels, hidden_channels, use_cdgc, spec.activation, residual)
        for _ in range(unit_count)
    )
    return CSP(in_channels, out_channels, hidden_channels, units, spec.activation)


def build_c3k2(
    spec: ModelSpec, in_channels: int, out_channels: int, hidden_channels: int, use_c3k: bool
) -> CSP:
    """Build YOLO11's C3k2 stage.

    Args:
        spec: Selects the bottleneck type and the activation.
        in_channels: Channel count of the input.
        out_channels: Channel count of the output.
        hidden_channels: Channel count of each half of the split.
        use_c3k: Whether the unit is a `C3k` of two bottlenecks instead of one bottleneck.

    Returns:
        A module from N×in_channels×H×W to N×out_channels×H×W.
    """
    half_channels, activation = hidden_channels // 2, spec.activation
    unit: nn.Module
    if use_c3k:
        bottlenecks = (
            _build_bottleneck(half_channels, half_channels, spec.bottleneck == "cdgc", activation)
            for _ in range(2)
        )
        unit = C3k(hidden_channels, bottlenecks, activation)
    else:
        use_cdgc = spec.bottleneck != "plain"
        unit = _build_bottleneck(hidden_channels, half_channels, use_cdgc, activation)
    return CSP(in_channels, out_channels, hidden_channels, [unit], activation)


def _build_bottleneck(
    channels: int,
    hidden_channels: int,
    use_cdgc: bool,
    activation: Activation,
    residual: bool = True,
) -> nn.Module:
    if use_cdgc:
        layers = build_cdgc_layers(channels, activation)
    else:
        layers = [
            Conv(channels, hidden_channels, 3, activation),
            Conv(hidden_channels, channels, 3, activation),
        ]
    return Residual(*layers) if residual else nn.Sequential(*layers)
