"""Optimizers: SGD as in the papers, AdamW, or Muon for dense convolutions with AdamW elsewhere."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.optim import SGD, AdamW, Optimizer

from insulens.config.recipe import Schedule
from insulens.nn.network import Network
from insulens.training.cuda_graphs import GraphedFunction

_WARMUP_BIAS_LR, _WARMUP_MOMENTUM = 0.1, 0.8
"""SGD's bias learning rate and momentum at the start of the warm-up."""


class Muon(Optimizer):
    """Orthogonalized momentum (Jordan et al. 2024), scaled to AdamW's step size (Liu et al. 2025).

    `torch.optim.Muon` does not accept convolution weights and always computes in bfloat16.
    """

    def __init__(
        self, parameter_groups: Iterable[dict[str, Any]], momentum: float, uses_graphs: bool = False
    ) -> None:
        # With `foreach`, `zero_grad` launches one kernel instead of one per parameter.
        super().__init__(parameter_groups, {"lr": 0.0, "momentum": momentum, "foreach": True})
        self._compute_updates = (
            GraphedFunction(_compute_muon_updates) if uses_graphs else _compute_muon_updates
        )

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            weights = [weight for weight in group["params"] if weight.grad is not None]
            if not weights:
                continue
            for weight in weights:
                if weight not in self.state:
                    self.state[weight]["velocity"] = torch.zeros_like(weight)
            gradients = [weight.grad for weight in weights]
            velocities = [self.state[weight]["velocity"] for weight in weights]
            torch._foreach_lerp_(velocities, gradients, 1 - group["momentum"])
            directions = torch._foreach_lerp(gradients, velocities, group["momentum"])
            torch._foreach_mul_(weights, 1 - group["lr"] * group["weight_decay"])
            torch._foreach_sub_(weights, self._compute_updates(*directions), alpha=group["lr"])


def _compute_muon_updates(*directions: Tensor) -> list[Tensor]:
    """Overwrite each of `directions` with its scaled orthogonalization, batched by shape."""
    directions_by_shape = defaultdict(list)
    for direction in directions:
        directions_by_shape[direction.shape].append(direction)
    for shape, group in directions_by_shape.items():
        matrices = torch.stack(group).flatten(2)
        scale = 0.2 * max(matrices.shape[1:]) ** 0.5
        updates = scale * orthogonalize_matrix(matrices).float()
        torch._foreach_copy_(group, updates.reshape(-1, *shape).unbind())
    return list(directions)


def orthogonalize_matrix(matrix: Tensor) -> Tensor:
    """Map the singular values of `matrix` (…×M×N) to about 1 with five Newton-Schulz iterations.

    The iterations update the M×M Gram matrix, which nearly halves a 3×3 convolution's cost.
    """
    if matrix.shape[-2] > matrix.shape[-1]:
        return orthogonalize_matrix(matrix.mT).mT
    x = matrix.reshape(-1, *matrix.shape[-2:])
    x = x / (x.norm(dim=(1, 2), keepdim=True) + 1e-7)
    # Rounding gives the Gram matrix negative eigenvalues, which diverge unless it is recomputed.
    for iteration_count in (2, 3):
        gram = x @ x.mT
        transform = factor = _compute_newton_schulz_factor(gram)
        for _ in range(iteration_count - 1):
            gram = factor @ gram @ factor
            factor = _compute_newton_schulz_factor(gram)
            transform = factor @ transform
        x = transform @ x
    return x.reshape(matrix.shape)


def _compute_newton_schulz_factor(gram: Tensor) -> Tensor:
    factor = torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
    factor.diagonal(dim1=1, dim2=2).add_(3.4445)
    return factor


class NetworkOptimizer:
    """One or two optimizers whose parameter groups cover all parameters of `network`."""

    def __init__(self, network: Network, schedule: Schedule, has_pretrained_backbone: bool) -> None:
        self.schedule = schedule
        weight_decay = schedule.weight_decay
        if schedule.optimizer == "sgd":
            accumulation_steps = get_accumulation_steps(schedule, schedule.batch_size)
            weight_decay *= schedule.batch_size * accumulation_steps / schedule.nominal_batch_size
        standard_groups: list[dict[str, Any]] = []
        muon_groups: list[dict[str, Any]] = []
        for key, weights in _group_parameters(network, schedule, has_pretrained_backbone).items():
            lr_factor = schedule.backbone_lr_factor if key.is_pretrained else 1
            (muon_groups if key.uses_muon else standard_groups).append(
                {
                    "params": weights,
                    "weight_decay": weight_decay if key.has_weight_decay else 0.0,
                    "peak_lr": schedule.learning_rate * lr_factor,
                    "is_bias": key.is_bias,
                }
            )
        self.optimizers: list[Optimizer] = [
            SGD(standard_groups, momentum=schedule.momentum, nesterov=True, foreach=True)
            if schedule.optimizer == "sgd"
            else AdamW(standard_groups, betas=(schedule.momentum, 0.99), fused=True)
        ]
        if muon_groups:
            uses_graphs = schedule.compile and next(network.parameters()).is_cuda
            self.optimizers.append(Muon(muon_groups, schedule.momentum, uses_graphs))

    def step(self, lr_factor: float, warmup_progress: float) -> None:
        """Update the parameters and clear their gradients.

        Args:
            lr_factor: The learning rate after warm-up, as a multiple of each group's peak.
            warmup_progress: 0 at the start of the warm-up and 1 from its end.
        """
        is_sgd = self.schedule.optimizer == "sgd"
        for optimizer in self.optimizers:
            for group in optimizer.param_groups:
                initial_lr = _WARMUP_BIAS_LR if is_sgd and group["is_bias"] else 0
                target_lr = group["peak_lr"] * lr_factor
                group["lr"] = initial_lr + warmup_progress * (target_lr - initial_lr)
                if is_sgd:
                    momentum_range = self.schedule.momentum - _WARMUP_MOMENTUM
                    group["momentum"] = _WARMUP_MOMENTUM + warmup_progress * momentum_range
            optimizer.step()
            # A CUDA graph writes the gradients to fixed addresses.
            optimizer.zero_grad(set_to_none=not optimizer.param_groups[0]["params"][0].is_cuda)

    def state_dict(self) -> dict[str, Tensor]:
        """Return the state tensors, keyed by "{optimizer index}.{parameter index}.{name}"."""
        return {
            f"{optimizer_index}.{parameter_index}.{name}": tensor
            for optimizer_index, optimizer in enumerate(self.optimizers)
            for parameter_index, state in optimizer.state_dict()["state"].items()
            for name, tensor in state.items()
        }

    def load_state_dict(self, tensors: Mapping[str, Tensor]) -> None:
        """Restore the state from `tensors`, a result of `state_dict`."""
        for optimizer_index, optimizer in enumerate(self.optimizers):
            weights = [weight for group in optimizer.param_groups for weight in group["params"]]
            state: dict[int, dict[str, Tensor]] = {}
            for key, tensor in tensors.items():
                key_prefix, parameter_index, name = key.split(".")
                if int(key_prefix) != optimizer_index:
                    continue
                if tensor.dim():
                    # Fused kernels require the state to have the memory format of its parameter.
                    tensor = torch.empty_like(weights[int(parameter_index)]).copy_(tensor)
                state.setdefault(int(parameter_index), {})[name] = tensor
            optimizer.load_state_dict({**optimizer.state_dict(), "state": state})


def get_accumulation_steps(schedule: Schedule, batch_size: int) -> int:
    """Return the number of batches of `batch_size` canvases in one optimizer step."""
    return max(round(schedule.nominal_batch_size / batch_size), 1)


class _GroupKey(NamedTuple):
    uses_muon: bool
    is_pretrained: bool
    has_weight_decay: bool
    is_bias: bool


def _group_parameters(
    network: Network, schedule: Schedule, has_pretrained_backbone: bool
) -> dict[_GroupKey, list[Tensor]]:
    """Group the parameters. Their order determines the parameter indices in checkpoints."""
    groups: dict[_GroupKey, list[Tensor]] = {}
    for name, weight in network.named_parameters():
        # A depthwise kernel is not a matrix, and the rows of an output layer need unequal norms.
        is_dense = (
            weight.dim() == 4 and weight.shape[1] > 3 and not _is_output_weight(network, weight)
        )
        key = _GroupKey(
            uses_muon=is_dense and schedule.optimizer == "muon",
            is_pretrained=has_pretrained_backbone and name.startswith("backbone."),
            has_weight_decay=weight.dim() > 1,
            is_bias=name.endswith("bias"),
        )
        groups.setdefault(key, []).append(weight)
    return groups


def _is_output_weight(network: Network, weight: Tensor) -> bool:
    branches: Any = [*network.head.box_branches, *network.head.class_branches]
    return any(weight is branch[-1].weight for branch in branches)
