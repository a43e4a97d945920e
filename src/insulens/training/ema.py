"""The exponential moving average (EMA) of the weights, which is validated and exported."""

import copy
import math

import torch

from insulens.nn.network import Network

_DECAY_RAMP_STEPS = 2000


class Ema:
    """Maintains `network`, a copy of `source` with averaged parameters and float buffers.

    The temperatures of dynamic convolutions are copied instead of averaged.
    """

    def __init__(self, source: Network, decay: float) -> None:
        self.network = copy.deepcopy(source).eval().requires_grad_(False)
        self.decay = decay
        target_state, source_state = self.network.state_dict(), source.state_dict()
        float_keys = [key for key, tensor in target_state.items() if tensor.is_floating_point()]
        copied_keys = [key for key in float_keys if key.endswith("temperature")]
        averaged_keys = [key for key in float_keys if key not in copied_keys]
        self._copied_pairs = [(target_state[key], source_state[key]) for key in copied_keys]
        self._averaged_targets = [target_state[key] for key in averaged_keys]
        self._averaged_sources = [source_state[key] for key in averaged_keys]

    def update_weights(self, step_number: int) -> None:
        """Update the average after optimizer step `step_number`, counted from 1."""
        # The decay ramps up from 0, so the random initial weights do not bias the average.
        decay = self.decay * (1 - math.exp(-step_number / _DECAY_RAMP_STEPS))
        torch._foreach_lerp_(self._averaged_targets, self._averaged_sources, 1 - decay)
        for target, source in self._copied_pairs:
            target.copy_(source)
