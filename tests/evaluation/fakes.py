"""Photos of a green string and a red defect, and an ONNX model that detects those colors."""

import contextlib
import io
import sys
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
import onnx
import pytest

from insulens.cli.main import main
from insulens.core.model_card import CARD_KEY, InferenceSizes, ModelCard, assign_roles
from insulens.data.io.writer import write_dataset
from insulens.data.sample import Sample

CLASSES = ("insulator", "breakage", "flashover")
SIDE = 128
_GRAPH = """
<ir_version: 9, opset_import: ["" : 18]>
colors (uint8[1, H, W, 3] canvas)
=> (float[1, 3, 4] boxes, float[1, 3, 3] scores, float[1, 3, H, W] features)
<float[3, 3, 1, 1] weights = {-1, -1, 1, 1, -1, -1, -1, 1, -1}, float[3] bias = {-120, -120, -120},
 float[3, 3] class_scores = {0.9, 0, 0, 0, %s, 0, 0, 0, 0.9}, float one = {1}, float zero = {0},
 int64[1] y_axis = {2}, int64[1] x_axis = {3}, int64[4] offsets = {0, 0, 1, 1}>
{
    rgb = Cast <to = 1> (canvas)
    planes = Transpose <perm = [0, 3, 1, 2]> (rgb)
    features = Conv (planes, weights, bias)
    mask = Clip (features, zero, one)
    columns = ReduceMax <keepdims = 0> (mask, y_axis)
    rows = ReduceMax <keepdims = 0> (mask, x_axis)
    x1 = ArgMax <axis = 2> (columns)
    y1 = ArgMax <axis = 2> (rows)
    x2 = ArgMax <axis = 2, select_last_index = 1> (columns)
    y2 = ArgMax <axis = 2, select_last_index = 1> (rows)
    pixels = Concat <axis = 2> (x1, y1, x2, y2)
    corners = Add (pixels, offsets)
    boxes = Cast <to = 1> (corners)
    present = ReduceMax (rows, y_axis)
    scores = Mul (present, class_scores)
}
"""


def write_fake_model(path, defect_score=0.8, dataset_fingerprint=""):
    """Its classes have another order and letter case than the dataset's."""
    classes = ("flashover", "Breakage", "insulator")
    card = ModelCard(
        name="colors",
        classes=classes,
        roles=assign_roles(classes),
        sizes=InferenceSizes(whole=SIDE),
        thresholds={"Breakage": 0.5},
        dataset_fingerprint=dataset_fingerprint,
    )
    model = onnx.parser.parse_model(_GRAPH % defect_score)
    onnx.helper.set_model_props(model, {CARD_KEY: card.to_json()})
    onnx.save(model, path)
    return path


def create_photo(number, has_defect=True, is_labelled=True):
    rng = np.random.default_rng(number)
    pixels = rng.integers(40, 200, (16, 16, 1), np.uint8).repeat(8, 0).repeat(8, 1).repeat(3, 2)
    x, y = rng.integers(4, 40, 2).tolist()
    string_box, defect_box = [x, y, x + 80, y + 40], [x + 10, y + 10, x + 30, y + 30]
    pixels[y : y + 40, x : x + 80] = 0, 255, 0
    if has_defect:
        pixels[y + 10 : y + 30, x + 10 : x + 30] = 255, 0, 0
    boxes = np.array([string_box, defect_box][: 1 + is_labelled], float)
    labels, unset_flags = np.array(CLASSES[: len(boxes)]), np.zeros(len(boxes), bool)
    return Sample(
        Path(f"{number:03}.png"), SIDE, SIDE, boxes, labels, unset_flags, unset_flags
    ), pixels


def write_fake_dataset(directory, label_format="yolo"):
    """In val, 0 to 7 are true positives, 8 and 9 false negatives, and 10 a false positive."""
    val = [create_photo(n, has_defect=n < 8 or n == 10, is_labelled=n < 10) for n in range(14)]
    items = [("val", *item) for item in val] + [("train", *create_photo(n)) for n in (100, 101)]
    write_dataset(directory, CLASSES, items, label_format)
    return directory


class CommandResult(NamedTuple):
    exit_code: int
    stdout: str
    stderr: str


def run_command(*arguments):
    """Run `insulens` with `arguments` in this process."""
    stdout, stderr = io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True), io.StringIO()
    with (
        mock.patch.object(sys, "argv", ["insulens", *map(str, arguments)]),
        contextlib.redirect_stdout(stdout),
        contextlib.redirect_stderr(stderr),
        pytest.raises(SystemExit) as exit_info,
    ):
        main()
    return CommandResult(exit_info.value.code, stdout.buffer.getvalue().decode(), stderr.getvalue())
