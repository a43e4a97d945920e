"""The training entry point: from an annotated dataset to calibrated model files."""

import logging
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import msgspec
import torch

from insulens.config.presets import (
    MAX_FINE_TUNING_PHOTO_COUNT,
    build_fine_tuning_recipe,
    build_recipe,
)
from insulens.config.recipe import Recipe
from insulens.core.model_card import (
    ModelCard,
    assign_roles,
    resolve_model_file,
    validate_class_names,
)
from insulens.data.dataset import Dataset
from insulens.data.io.loader import load_dataset
from insulens.data.io.writer import prepare_dataset_output
from insulens.data.roles import resolve_roles
from insulens.data.splitting.stratified import ensure_validation_split
from insulens.export.refiner import read_cascade, serialize_refiner
from insulens.nn.network import Network
from insulens.nn.weights import read_card
from insulens.system.errors import InsulensError
from insulens.system.filesystem import write_atomically
from insulens.training.artifacts import create_tensorboard_logger
from insulens.training.calibration import (
    ONNX_FILENAME,
    WEIGHTS_FILENAME,
    CalibrationData,
    write_model_files,
)
from insulens.training.checkpoint import (
    EpochRecord,
    TrainingState,
    read_training_state,
    restore_checkpoint,
)
from insulens.training.diagnosis import diagnose_training
from insulens.training.distributed import DistributedContext, initialize_distributed
from insulens.training.initialization import initialize_weights, load_companion_model
from insulens.training.resume import compute_model_id, validate_resume
from insulens.training.scheduler import TrainingScheduler
from insulens.training.train_step import TrainStep
from insulens.training.trainer import Trainer

logger = logging.getLogger(__name__)


def train(
    data: Path | str,
    out: Path | str,
    *,
    preset: str = "default",
    epochs: int | None = None,
    minutes: float | None = None,
    settings: Mapping[str, Any] | None = None,
    start: Path | str | None = None,
    device: str | None = None,
    on_epoch_end: Callable[[EpochRecord], None] | None = None,
) -> Path:
    """Train a model, or resume the training run in `out` with its stored recipe.

    Args:
        data: A dataset directory, YAML file or JSON file.
        out: The output directory.
        preset: The name of the base recipe.
        epochs: The number of epochs. Mutually exclusive with `minutes`.
        minutes: A wall-clock time budget.
        settings: Recipe fields to override, by dotted key, as in `--set`.
        start: A model to fine-tune: a safetensors file, a training directory or "bundled".
        device: "cpu", "cuda" or "cuda:N". None selects CUDA if it is available.
        on_epoch_end: Called with each new row of `history.csv`; under `torchrun`, on rank 0 only.

    Returns:
        `out`, which contains `model.onnx` and `model.safetensors`.

    Raises:
        InsulensError: An argument is invalid or contradicts the training run in `out`.
    """
    run_training(
        data,
        Path(out),
        preset=preset,
        epochs=epochs,
        minutes=minutes,
        settings=settings,
        start=start,
        device=device,
        on_epoch_end=on_epoch_end,
    )
    return Path(out)


def run_training(
    data: Path | str,
    output_directory: Path,
    *,
    preset: str = "default",
    epochs: int | None = None,
    minutes: float | None = None,
    settings: Mapping[str, Any] | None = None,
    start: Path | str | None = None,
    device: str | None = None,
    on_epoch_end: Callable[[EpochRecord], None] | None = None,
) -> dict[str, str]:
    """Run `train`, and return the error message of each unreadable photo, by path."""
    start_time = time.monotonic()
    validate_duration(epochs, minutes)
    settings = dict(settings or {})
    if epochs is not None:
        # An epoch count also contradicts the time budget of a stored run.
        settings = {"schedule.minutes": None} | settings | {"schedule.epochs": epochs}
    if minutes is not None:
        settings["schedule.minutes"] = minutes
    stored_state = read_training_state(output_directory)
    requested_recipe = build_recipe(preset, settings)
    start_model_path = resolve_model_file(start, ".safetensors") if start else None
    with initialize_distributed(device) as context:
        source_dataset = load_dataset(data)
        if not stored_state:
            if preset == "default" and _is_small_adaptation(source_dataset, start_model_path):
                requested_recipe = build_fine_tuning_recipe(settings)
            roles = resolve_roles(source_dataset, requested_recipe.roles, "--set roles.{}=ROLE")
            requested_recipe = msgspec.structs.replace(requested_recipe, roles=roles)
        # A stored recipe is validated against the dataset only after the fingerprints match.
        card = build_initial_card(requested_recipe, preset, source_dataset)
        dataset = ensure_validation_split(source_dataset).expand_ignore_regions()
        state = TrainingState(
            recipe=requested_recipe,
            preset=preset,
            dataset_fingerprint=dataset.compute_fingerprint(),
            start_model_id=compute_model_id(start_model_path) if start_model_path else None,
            unreadable={str(path): reason for path, reason in dataset.unreadable.items()},
        )
        if context.is_main_process:
            prepare_dataset_output(output_directory, "train", [dataset])
        if stored_state:
            validate_resume(output_directory, stored_state, state, settings)
            state = stored_state
            card = build_initial_card(state.recipe, preset, source_dataset)
        model_paths = [output_directory / name for name in (WEIGHTS_FILENAME, ONNX_FILENAME)]
        if state.is_finished and all(path.exists() for path in model_paths):
            logger.info("%s is already trained", output_directory)
            return state.unreadable
        trainer = _create_trainer(
            output_directory, state, card, dataset, start_model_path, context, start_time
        )
        refiner_bytes = _load_refiner(state.recipe, card, start_model_path)
        if not state.is_trained:
            with create_tensorboard_logger(output_directory) as log_epoch:
                trainer.run_epochs([log_epoch, *([on_epoch_end] if on_epoch_end else [])])
        if context.is_main_process:
            _export_model(trainer, refiner_bytes, start_model_path)
    return state.unreadable


def validate_duration(epochs: int | None, minutes: float | None) -> None:
    """Raise InsulensError if both `epochs` and `minutes` are set."""
    if epochs is not None and minutes is not None:
        raise InsulensError(
            f"epochs={epochs} and minutes={minutes:g} are mutually exclusive: set only one of them"
        )


def _is_small_adaptation(dataset: Dataset, start_model_path: Path | None) -> bool:
    """Return True if `dataset` has few training photos, and only classes of the start model."""
    if not start_model_path or len(dataset.get_split("train")) > MAX_FINE_TUNING_PHOTO_COUNT:
        return False
    start_classes = {name.casefold() for name in read_card(start_model_path).classes}
    return start_classes.issuperset(name.casefold() for name in dataset.classes)


def build_initial_card(recipe: Recipe, preset: str, dataset: Dataset) -> ModelCard:
    """Validate `dataset` against `recipe`, and return the card before calibration."""
    roles = assign_roles(dataset.classes, recipe.roles)
    augmentation = recipe.augmentation
    validate_class_names(augmentation.class_weights, dataset.classes, "views.balance")
    if not any(len(sample.boxes) for sample in dataset.get_split("train")):
        raise InsulensError(f"the train split of {dataset.root} has no boxes: annotate its photos")
    uses_closeups = augmentation.kind == "closeups"
    uses_zoom = uses_closeups and "string" in roles.values() and set(roles.values()) != {"string"}
    return ModelCard(
        name=recipe.card.name or preset,
        classes=dataset.classes,
        roles=roles,
        mode="zoom" if uses_zoom else "whole",
        sizes=augmentation.inference_sizes,
        contrast_normalized=uses_closeups and augmentation.contrast_normalization_probability > 0,
        suppression="vote" if uses_closeups else "nms",
        network=msgspec.to_builtins(recipe.model),
        data=recipe.card.data or dataset.root.resolve().name,
        dataset_fingerprint=dataset.compute_fingerprint(),
        terms=recipe.card.terms,
        limitations=recipe.card.limitations,
    )


def _create_trainer(
    output_directory: Path,
    state: TrainingState,
    card: ModelCard,
    dataset: Dataset,
    start_model_path: Path | None,
    context: DistributedContext,
    start_time: float,
) -> Trainer:
    recipe, training_samples = state.recipe, dataset.get_split("train")
    is_pretrained = bool(start_model_path or (recipe.model.backbone and recipe.pretrained))
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(recipe.seed)
        network = Network(recipe.model, len(card.classes))
        if not state.sample_count:
            initialize_weights(network, card.classes, recipe, start_model_path)
    teacher = (
        load_companion_model("teacher", recipe.teacher, card.classes) if recipe.teacher else None
    )
    trainer = Trainer(
        output_directory=output_directory,
        state=state,
        card=card,
        train_step=TrainStep(network, recipe, is_pretrained, context.device, teacher),
        scheduler=TrainingScheduler(recipe, len(training_samples), is_pretrained),
        context=context,
        training_samples=training_samples,
        validation_samples=dataset.get_split("val"),
        start_time=start_time - state.elapsed_seconds,
    )
    if state.sample_count:
        restore_checkpoint(output_directory, trainer.get_checkpoint_modules())
        epoch = state.sample_count // len(training_samples) + 1
        logger.info("Resuming %s in epoch %d", output_directory, epoch)
    elif context.is_main_process:
        write_atomically(output_directory / "recipe.yaml", msgspec.yaml.encode(recipe))
    return trainer


def _load_refiner(recipe: Recipe, card: ModelCard, start_model_path: Path | None) -> bytes:
    """Return the refiner that `recipe` names, or else a compatible one of the start model."""
    if recipe.refiner:
        return serialize_refiner(load_companion_model("refiner", recipe.refiner, card.classes))
    if start_model_path:
        start_card = read_card(start_model_path)
        is_compatible = all(
            getattr(card, name) == getattr(start_card, name)
            for name in ("classes", "mode", "sizes", "contrast_normalized")
        )
        if is_compatible and (cascade := read_cascade(start_model_path, start_card)):
            return cascade.refiner_bytes
    return b""


def _export_model(trainer: Trainer, refiner_bytes: bytes, start_model_path: Path | None) -> None:
    state, directory = trainer.state, trainer.output_directory
    data = CalibrationData(trainer.training_samples, trainer.validation_samples)
    if start_model_path and (reference := read_card(start_model_path).ood_reference):
        # A type that the start model supports, such as glass, remains supported.
        is_supported = bool(reference.discriminants) and "glass" not in reference.discriminants
        data = data._replace(outlier_types=["pin"]) if is_supported else data
    card = write_model_files(
        trainer.best_model, trainer.card, data, directory, refiner_bytes, not state.recipe.refiner
    )
    state.is_finished = True
    trainer.save_state()
    map50 = card.scores["val"]["map50"] or 0
    logger.info("Wrote %s: val mAP50 %.3f", directory / ONNX_FILENAME, map50)
    for message in diagnose_training(state, card, data):
        logger.warning("%s", message)
