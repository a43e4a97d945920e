"""The training loop, with validation, early stopping and periodic checkpoints."""

import copy
import itertools
import math
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch.utils.data import DataLoader

from insulens.core.model_card import ModelCard
from insulens.data.augmentation.batches import CACHE_BYTES, BatchDataset, BatchSpec
from insulens.data.augmentation.scene_cache import Shard
from insulens.data.sample import Sample
from insulens.evaluation.metrics.scores import compute_metrics
from insulens.evaluation.predictions import predict_samples
from insulens.nn.cdgc import set_temperature
from insulens.nn.torch_backend import TorchBackend
from insulens.runtime.detector import Detector
from insulens.system.errors import InsulensError
from insulens.system.progress import show_progress
from insulens.training import artifacts
from insulens.training.calibration import estimate_calibration_cost
from insulens.training.checkpoint import EpochRecord, TrainingState, save_checkpoint
from insulens.training.distributed import DistributedContext
from insulens.training.optimizers import get_accumulation_steps
from insulens.training.replay import replay_batches
from insulens.training.scheduler import TrainingScheduler
from insulens.training.train_step import TrainStep

CHECKPOINT_INTERVAL_SECONDS = 30.0
_MAX_VALIDATION_TIME_FRACTION = 0.1
"""With a time budget, the largest fraction of the elapsed time for intermediate validations."""


@dataclass
class Trainer:
    """Runs `train_step` from `state` to the end of the schedule."""

    output_directory: Path
    state: TrainingState
    card: ModelCard
    train_step: TrainStep
    scheduler: TrainingScheduler
    context: DistributedContext
    training_samples: Sequence[Sample]
    validation_samples: Sequence[Sample]
    start_time: float
    """`time.monotonic()` at the start of this process's run, minus the time of earlier runs."""

    def __post_init__(self) -> None:
        self.best_model = copy.deepcopy(self.train_step.ema.network)
        """The weights to export, selected by `schedule.keep`."""
        # The current epoch's three loss sums and its batch count, in a module for checkpointing.
        self._loss_accumulator = torch.nn.Module()
        self._loss_accumulator.register_buffer("terms", torch.zeros(4, device=self.context.device))
        self._last_save_time = time.monotonic()
        self._calibration_cost = estimate_calibration_cost(
            self.training_samples, self.validation_samples
        )

    def get_checkpoint_modules(self) -> dict[str, Any]:
        """Return the stateful objects, by their key prefix in a checkpoint."""
        modules = self.train_step.get_checkpoint_modules()
        return {**modules, "kept": self.best_model, "sums": self._loss_accumulator}

    def save_state(self) -> None:
        """Record the elapsed time and, on rank 0, write the checkpoint."""
        self._last_save_time = time.monotonic()
        self.state.elapsed_seconds = self._last_save_time - self.start_time
        if self.context.is_main_process:
            save_checkpoint(self.output_directory, self.state, self.get_checkpoint_modules())

    def run_epochs(self, epoch_callbacks: Sequence[Callable[[EpochRecord], None]] = ()) -> None:
        """Train until the schedule ends or stops early; call `epoch_callbacks` on rank 0."""
        state, scheduler, train_step = self.state, self.scheduler, self.train_step
        loss_sums = self._loss_accumulator.get_buffer("terms")
        accumulated_count = 0
        # The upper bound guarantees one step, even if the time budget has already elapsed.
        progress = min(self._get_progress(state.sample_count), 0.999)
        with show_progress("Training", 1) as report_progress:
            for batch in self._create_data_loader():
                train_step.freeze_backbone(scheduler.is_backbone_frozen(progress))
                if state.recipe.model.bottleneck != "plain":
                    annealing = scheduler.get_annealing_progress(state.sample_count, progress)
                    set_temperature(train_step.network, annealing)
                loss_sums[:3] += train_step.accumulate_gradients(*batch)
                loss_sums[3] += 1
                batch_size = len(batch.canvases) * self.context.world_size
                lr_factor = scheduler.get_lr_factor(progress)
                state.sample_count += batch_size
                accumulated_count += 1
                progress = self._get_progress(state.sample_count)
                warmup = scheduler.get_warmup_progress(state.sample_count, progress)
                accumulation_steps = get_accumulation_steps(state.recipe.schedule, batch_size)
                required_count = round(1 + warmup * (accumulation_steps - 1))
                if progress < 1 and accumulated_count < required_count:
                    continue
                state.step_count += 1
                accumulated_count = 0
                train_step.apply_gradients(state.step_count, lr_factor, warmup)

                # A checkpoint stores no gradients, so it is valid only after an optimizer step.
                last_epoch = state.history[-1].epoch if state.history else 0
                epoch = state.sample_count // scheduler.epoch_size
                if progress >= 1 or epoch > last_epoch:
                    self._finish_epoch(max(epoch, last_epoch + 1), progress, lr_factor)
                    for callback in epoch_callbacks if self.context.is_main_process else ():
                        callback(copy.copy(state.history[-1]))
                    should_stop = progress >= 1 or self._should_stop_early()
                    state.is_trained = self.context.broadcast_value(should_stop)
                unsaved_seconds = time.monotonic() - self._last_save_time
                if state.is_trained or unsaved_seconds >= CHECKPOINT_INTERVAL_SECONDS:
                    self.save_state()
                report_progress(min(progress, 1), _format_status(state.history))
                if state.is_trained:
                    return

    def _get_progress(self, sample_count: int) -> float:
        # Time is reserved for the final validation, the calibration and the export (3 seconds).
        estimated_seconds = 0.05 * len(self.validation_samples)
        validation_seconds = min(self.state.validation_seconds, default=estimated_seconds)
        reserved_seconds = 3 + validation_seconds * (1 + self._calibration_cost)
        elapsed_seconds = time.monotonic() - self.start_time
        progress = self.scheduler.get_progress(sample_count, elapsed_seconds, reserved_seconds)
        has_time_budget = self.state.recipe.schedule.minutes
        return self.context.broadcast_value(progress) if has_time_budget else progress

    def _create_data_loader(self) -> Any:
        recipe, context = self.state.recipe, self.context
        # On a CPU the network uses every core, and augmentation is cheap relative to a step.
        worker_count = min(context.cpu_count - 1, 16) if context.device.type == "cuda" else 0
        # Forked workers share one cache. Elsewhere each worker needs its own.
        uses_fork = worker_count > 0 and sys.platform == "linux"
        cache_bytes = CACHE_BYTES * max(worker_count // 4, 1)
        cache_bytes //= 1 if uses_fork else max(worker_count, 1)
        dataset: Any = BatchDataset(
            self.training_samples, self.card.roles, recipe.augmentation, recipe.seed, cache_bytes
        )
        if context.is_main_process and not self.state.sample_count:
            preview_size = min(recipe.schedule.batch_size, artifacts.PREVIEW_CANVAS_COUNT)
            preview = dataset[BatchSpec(0, preview_size)]
            path = self.output_directory / "batch.jpg"
            artifacts.write_batch_preview(path, preview, self.card.classes)
        if uses_fork:
            dataset.fill_cache(context.cpu_count)
        loader = DataLoader(
            dataset,
            None,
            sampler=self._generate_batch_specs(max(worker_count, 1)),
            num_workers=worker_count,
            pin_memory=worker_count > 0,
            multiprocessing_context="fork" if uses_fork else None,
        )
        return replay_batches(loader, recipe.augmentation.replay_count, context.device, recipe.seed)

    def _generate_batch_specs(self, shard_count: int) -> Iterator[BatchSpec]:
        sample_count, context = self.state.sample_count, self.context
        uses_per_batch = 1 + self.state.recipe.augmentation.replay_count
        # The data loader assigns batches to its workers in the same round-robin order.
        for shard_index in itertools.cycle(range(shard_count)):
            progress = min(self._get_progress(sample_count), 1)
            local_size = max(self.scheduler.get_batch_size(progress) // context.world_size, 2)
            mosaic_disabled = self.scheduler.is_mosaic_disabled(sample_count, progress)
            start_index = sample_count // uses_per_batch + local_size * context.rank
            yield BatchSpec(
                start_index, local_size, mosaic_disabled, Shard(shard_index, shard_count)
            )
            sample_count += local_size * context.world_size * uses_per_batch

    def _finish_epoch(self, epoch: int, progress: float, lr_factor: float) -> None:
        state, schedule = self.state, self.state.recipe.schedule
        loss_sums = self._loss_accumulator.get_buffer("terms")
        losses = [round(loss, 5) for loss in (loss_sums[:3] / loss_sums[3]).tolist()]
        loss_sums.zero_()
        if not math.isfinite(sum(losses)):
            raise InsulensError(
                f"the loss is not finite in epoch {epoch}: "
                f"start a new run with schedule.rate below {schedule.learning_rate:g}"
            )
        elapsed_seconds = time.monotonic() - self.start_time
        learning_rate = round(lr_factor * schedule.learning_rate, 7)
        record = EpochRecord(epoch, round(elapsed_seconds / 60, 2), learning_rate, *losses)
        state.history.append(record)
        if not self.context.is_main_process:
            return
        next_validation = len(state.validation_seconds) + 1
        is_due = progress * schedule.max_validation_count >= next_validation - 1e-9
        max_seconds = _MAX_VALIDATION_TIME_FRACTION * elapsed_seconds
        is_within_budget = not schedule.minutes or sum(state.validation_seconds) <= max_seconds
        if progress >= 1 or (is_due and is_within_budget):
            self._run_validation(record)
        artifacts.write_history(self.output_directory / "history.csv", state.history)

    def _run_validation(self, record: EpochRecord) -> None:
        state, network, start_time = self.state, self.train_step.ema.network, time.monotonic()
        detector = Detector(TorchBackend(network, self.card))
        predictions = predict_samples(detector, self.validation_samples)
        metrics = compute_metrics(self.validation_samples, predictions, self.card.classes)
        record.map50 = round(metrics.map50 or 0, 5)
        record.map50_95 = round(metrics.map50_95 or 0, 5)
        baseline = state.best_epoch if state.recipe.schedule.keep == "best" else None
        if baseline is None or record.map50_95 >= (baseline.map50_95 or 0):
            state.best_epoch = record
            self.best_model.load_state_dict(network.state_dict())
        artifacts.write_curves(self.output_directory / "curves.png", state.history)
        state.validation_seconds.append(time.monotonic() - start_time)

    def _should_stop_early(self) -> bool:
        latest, best = self.state.history[-1], self.state.best_epoch
        if latest.map50 is None or best is None:
            return False
        return latest.epoch - best.epoch >= self.state.recipe.schedule.patience


def _format_status(history: Sequence[EpochRecord]) -> str:
    if not history:
        return "epoch 1"
    latest = history[-1]
    total_loss = latest.box_loss + latest.class_loss + latest.dfl_loss
    status = f"epoch {latest.epoch + 1}, loss {total_loss:.3f}"
    validated = next((record for record in reversed(history) if record.map50 is not None), None)
    return f"{status}, val mAP50 {validated.map50:.3f}" if validated else status
