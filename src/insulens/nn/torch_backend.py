"""The `Backend` for a torch network, used for validation and as the reference for an export."""

import copy
import uuid
from typing import Self

import torch

from insulens.core.boxes import Image
from insulens.core.model_card import ModelCard
from insulens.nn.network import InferenceNetwork, Network
from insulens.runtime.backends.protocol import NetworkOutput
from insulens.system.parallel import get_cpu_count


class TorchBackend:
    """Runs a network on the device of its parameters.

    Args:
        network: Is switched to evaluation mode. Its weights are shared, not copied.
        card: The model card of `network`.
        thread_count: The maximum CPU threads for each call; None allows all available cores.
    """

    def __init__(self, network: Network, card: ModelCard, thread_count: int | None = None) -> None:
        self.card = card
        # A random fingerprint, because training can still change the weights.
        self.fingerprint = uuid.uuid4().hex
        self.canvas: tuple[int, int] | None = None
        self.stretch = False
        self.thread_count = thread_count or get_cpu_count()
        self._inference_network = InferenceNetwork(network).eval()
        self._device = next(network.parameters()).device

    @torch.inference_mode()
    def __call__(self, canvas: Image) -> NetworkOutput:
        """Run on an H×W×3 uint8 RGB `canvas`. H and W must be multiples of 32."""
        previous_thread_count = torch.get_num_threads()
        torch.set_num_threads(min(previous_thread_count, self.thread_count))
        try:
            outputs = self._inference_network(torch.tensor(canvas, device=self._device)[None])
        finally:
            torch.set_num_threads(previous_thread_count)
        return NetworkOutput(*(output[0].cpu().numpy() for output in outputs))

    def with_thread_count(self, thread_count: int) -> Self:
        """Return a backend for the same network that uses at most `thread_count` threads."""
        backend = copy.copy(self)
        backend.thread_count = thread_count
        return backend
