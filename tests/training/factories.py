"""Settings for short training runs, and accessors for their checkpoints."""

import torch
from safetensors.torch import load_file

from insulens.training.checkpoint import CHECKPOINT_FILENAME

FAST_SETTINGS = {
    "size": 64,
    "batch": 4,
    "nominal_batch": 8,
    "pretrained": False,
    "drawn": 0,
    "validations": 1,
}
FAST_OPTIONS = [f"--set={key}={value}" for key, value in FAST_SETTINGS.items()]


def read_checkpoint_tensors(run_directory):
    return load_file(run_directory / CHECKPOINT_FILENAME)


def assert_tensors_equal(actual, expected):
    assert actual.keys() == expected.keys()
    assert [key for key in actual if not torch.equal(actual[key], expected[key])] == []
