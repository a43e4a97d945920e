import math

import pytest

from insulens.config.presets import PRESETS
from insulens.nn.cdgc import set_temperature
from insulens.nn.network import Network
from insulens.training.ema import Ema


def test_update_averages_buffers_and_copies_temperatures():
    network = Network(PRESETS["lid-yolo"].model, 4)
    ema, key = Ema(network, 0.9999), "backbone.stem.0.norm.running_mean"
    network.get_buffer(key).fill_(1)
    set_temperature(network, 0)
    ema.update_weights(2000)
    assert ema.network.get_buffer(key)[0] == pytest.approx(1 - 0.9999 * (1 - math.exp(-1)))
    assert {x.item() for name, x in ema.network.named_buffers() if "temperature" in name} == {30}
