"""Copy the benchmark with corrected insulator string labels in its `train` split.

    python scripts/relabel.py DATA --out DIR [--model RUN]

`grid_` photos often box only the defective string, and the model-labelled string boxes of `glass_`
and `tower_` photos are loose. Without --model, the uncertain regions become crowd boxes, which
training ignores. With a model trained on that copy, its detections replace or complete the labels.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from insulens.core.boxes import compute_ioa, compute_iou
from insulens.core.detections import Detections
from insulens.core.nms import apply_nms
from insulens.data.io.loader import load_dataset
from insulens.data.io.writer import copy_dataset, prepare_dataset_output
from insulens.data.sample import Sample
from insulens.evaluation.predictions import predict_samples
from insulens.nn.torch_backend import TorchBackend
from insulens.nn.weights import load_model
from insulens.runtime.detector import Detector

STRING_CLASS = "insulator"
MODEL_LABELLED_PREFIXES = ("glass_", "tower_")
INCOMPLETE_PREFIXES = ("grid_", *MODEL_LABELLED_PREFIXES)
MIN_LABEL_SCORE, MIN_IGNORE_SCORE = 0.55, 0.3


def ignore_uncertain_strings(sample: Sample) -> Sample:
    """Ignore the string class everywhere except on the publishers' boxes."""
    is_loose = (sample.labels == STRING_CLASS) & sample.path.name.startswith(
        MODEL_LABELLED_PREFIXES
    )
    photo = Detections.from_columns([0, 0, sample.width, sample.height], [STRING_CLASS])
    labels = Detections.from_columns(sample.boxes, sample.labels)
    return _replace_boxes(sample, labels[~is_loose], [labels[is_loose], photo])


def merge_detections(sample: Sample, detections: Detections) -> Sample:
    """Replace model-labelled strings by `detections`, and ignore confident unlabelled objects."""
    labels = Detections.from_columns(sample.boxes, sample.labels)
    detections = apply_nms(detections[detections.scores >= MIN_IGNORE_SCORE], 0.3)
    is_string = detections.labels == STRING_CLASS
    if sample.path.name.startswith(MODEL_LABELLED_PREFIXES):
        old_strings = labels[labels.labels == STRING_CLASS]
        new_strings = detections[is_string & (detections.scores >= MIN_LABEL_SCORE)]
        labels = Detections.concatenate([labels[labels.labels != STRING_CLASS], new_strings])
        candidates = Detections.concatenate([detections, old_strings])
    else:
        candidates = detections[is_string]
    is_labelled = (candidates.labels[:, None] == labels.labels) & (
        (compute_iou(candidates.boxes, labels.boxes) > 0.45)
        | (compute_ioa(candidates.boxes, labels.boxes) > 0.8)
    )
    return _replace_boxes(sample, labels, [candidates[~is_labelled.any(axis=1)]])


def _replace_boxes(sample: Sample, labels: Detections, ignored: list[Detections]) -> Sample:
    merged = Detections.concatenate([labels, *ignored])
    return replace(
        sample,
        boxes=merged.boxes,
        labels=merged.labels,
        crowd=np.arange(len(merged)) >= len(labels),
        difficult=np.zeros(len(merged), bool),
    )


def relabel_dataset(data: Path, output_directory: Path, model: Path | None) -> None:
    """Write the corrected copy of `data` to `output_directory`."""
    dataset = load_dataset(data)
    prepare_dataset_output(output_directory, "relabel", [dataset])
    samples = dataset.get_split("train")
    incomplete = [sample for sample in samples if sample.path.name.startswith(INCOMPLETE_PREFIXES)]
    if model:
        network, card = load_model(model)
        network.to("cuda" if torch.cuda.is_available() else "cpu")
        predictions = predict_samples(Detector(TorchBackend(network, card), "whole"), incomplete)
        corrected = map(merge_detections, incomplete, predictions)
    else:
        corrected = map(ignore_uncertain_strings, incomplete)
    replacements = dict(zip(incomplete, corrected, strict=True))
    splits = dataset.splits | {"train": [replacements.get(sample, sample) for sample in samples]}
    print(*copy_dataset(replace(dataset, splits=splits), output_directory, "yolo", {}), sep="\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True, dest="output_directory")
    parser.add_argument("--model", type=Path)
    relabel_dataset(**vars(parser.parse_args()))
