"""The forward pass, backward pass and optimizer step of a network."""

from collections.abc import Callable

import torch
from torch import Tensor, distributed, nn
from torch.nn import functional as F

from insulens.config.recipe import Recipe
from insulens.losses.criterion import Criterion
from insulens.losses.distillation import compute_distillation_loss
from insulens.nn.backbones import TimmBackbone
from insulens.nn.network import Network, normalize_canvases
from insulens.training.cuda_graphs import GraphedFunction
from insulens.training.depthwise import replace_depthwise_layers
from insulens.training.ema import Ema
from insulens.training.optimizers import NetworkOptimizer

_MAX_GRADIENT_NORM = 10.0
_MIN_TARGETS = 32


def supports_bfloat16(device: torch.device) -> bool:
    """Return True if `device` computes faster in bfloat16 than in float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    capabilities = torch.cpu.get_capabilities()
    # Without AMX, Intel's bfloat16 instructions have a lower throughput than its float32 ones.
    is_intel = "Intel" in capabilities.get("cpu_name", "")
    return bool(capabilities.get("amx_bf16" if is_intel else "avx512_bf16"))


class TrainStep:
    """A network with its criterion, optimizers and EMA.

    No method synchronizes with a GPU: no tensor value is read on the host, and no shape depends on
    a tensor value. With a `teacher`, the distillation loss is added to the class loss.
    """

    def __init__(
        self,
        network: Network,
        recipe: Recipe,
        has_pretrained_backbone: bool,
        device: torch.device,
        teacher: Network | None = None,
    ) -> None:
        schedule, is_cuda = recipe.schedule, device.type == "cuda"
        self.device = device
        self.network = network.to(device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
        self.criterion = Criterion(recipe.loss).to(device)
        self.optimizers = NetworkOptimizer(network, schedule, has_pretrained_backbone)
        # The EMA is copied before layers are replaced, because export needs standard convolutions.
        self.ema = Ema(network, schedule.ema_decay)
        if not is_cuda:
            replace_depthwise_layers(network)
        self._parameters = list(network.parameters())
        self._frozen_stem_layers: list[nn.Module] = []
        if (
            schedule.frozen_stem
            and has_pretrained_backbone
            and isinstance(network.backbone, TimmBackbone)
        ):
            self._frozen_stem_layers = network.backbone.find_stem_layers()
        self._is_backbone_frozen: bool | None = None
        self._uses_mixed_precision = schedule.mixed_precision and supports_bfloat16(device)
        self._autocast_device_type = "cuda" if is_cuda else "cpu"
        self._teacher = teacher and teacher.to(device, memory_format=torch.channels_last).eval()  # type: ignore[call-overload]
        self._uses_graphs = is_cuda and schedule.compile and not distributed.is_initialized()
        self._run_batch: Callable[..., Tensor] = self._compute_gradients

    def freeze_backbone(self, is_frozen: bool) -> None:
        """Freeze or unfreeze the backbone's parameters and BatchNorm statistics.

        With `schedule.frozen_stem`, the stem stays frozen in both cases.
        """
        if is_frozen != self._is_backbone_frozen:
            self._is_backbone_frozen = is_frozen
            self.network.backbone.requires_grad_(not is_frozen).train(not is_frozen)
            for layer in self._frozen_stem_layers:
                layer.requires_grad_(False).eval()
            if self._uses_graphs:
                self._run_batch = GraphedFunction(self._compute_gradients)

    def accumulate_gradients(
        self, canvases: Tensor, boxes: Tensor, class_ids: Tensor, is_ignored: Tensor
    ) -> Tensor:
        """Run the forward and backward pass of one batch, adding to the parameters' gradients.

        Args:
            canvases: N×S×S×3 uint8 RGB images.
            boxes: N×G×4 target boxes (x1, y1, x2, y2) in canvas pixels.
            class_ids: N×G class indices, -1 for padding.
            is_ignored: N×G, True for a box in which its class contributes no loss.

        Returns:
            The box, class and DFL loss, as a detached tensor of shape (3,).
        """
        canvases, boxes, class_ids, is_ignored = (
            tensor.to(self.device, non_blocking=True)
            for tensor in (canvases, boxes, class_ids, is_ignored)
        )
        if self._uses_graphs:
            # Each target count would need another graph.
            padding = max(1 << (boxes.shape[1] - 1).bit_length(), _MIN_TARGETS) - boxes.shape[1]
            boxes = F.pad(boxes, (0, 0, 0, padding))
            class_ids = F.pad(class_ids, (0, padding), value=-1)
            is_ignored = F.pad(is_ignored, (0, padding))
        return self._run_batch(canvases, boxes, class_ids, is_ignored)

    def _compute_gradients(self, canvases: Tensor, *targets: Tensor) -> Tensor:
        images = normalize_canvases(canvases)
        with self._create_autocast():
            prediction = self.network(images)
        box_loss, class_loss, dfl_loss = self.criterion(prediction, *targets)
        if self._teacher:
            with torch.no_grad(), self._create_autocast():
                teacher_prediction = self._teacher(images)
            class_loss = class_loss + compute_distillation_loss(prediction, teacher_prediction)
        loss_terms = torch.stack([box_loss, class_loss, dfl_loss])
        (loss_terms.sum() * len(canvases)).backward()
        return loss_terms.detach()

    def apply_gradients(self, step_number: int, lr_factor: float, warmup_progress: float) -> None:
        """Sum the gradients over all ranks, clip them, and update the parameters and the EMA.

        `step_number` counts from 1. For the other parameters, see `NetworkOptimizer.step`.
        """
        if distributed.is_initialized():
            self._reduce_gradients()
        nn.utils.clip_grad_norm_(self._parameters, _MAX_GRADIENT_NORM)
        with self._create_autocast():
            self.optimizers.step(lr_factor, warmup_progress)
        self.ema.update_weights(step_number)

    def get_checkpoint_modules(self) -> dict[str, nn.Module | NetworkOptimizer]:
        """Return the stateful objects, by their key prefix in a checkpoint."""
        return {
            "network": self.network,
            "ema": self.ema.network,
            "criterion": self.criterion,
            "optimisers": self.optimizers,
        }

    def _create_autocast(self) -> torch.autocast:
        # bfloat16 needs no loss scaling. A CUDA graph cannot capture autocast's weight cache.
        return torch.autocast(
            self._autocast_device_type,
            torch.bfloat16,
            self._uses_mixed_precision,
            cache_enabled=False,
        )

    def _reduce_gradients(self) -> None:
        # The gradients total a few megabytes, so one all-reduce is faster than overlapped buckets.
        gradients = [weight.grad for weight in self._parameters if weight.grad is not None]
        buffer = torch.cat([gradient.flatten() for gradient in gradients])
        distributed.all_reduce(buffer)
        totals = buffer.split([gradient.numel() for gradient in gradients])
        for gradient, total in zip(gradients, totals, strict=True):
            gradient.copy_(total.view(gradient.shape))
