import os
import socket
import subprocess
import sys

import torch
from safetensors.torch import load_file

from insulens.training.checkpoint import read_training_state
from tests.training.factories import FAST_OPTIONS, assert_tensors_equal

# Runs the CLI, and saves each rank's last batch, parameters and loss mean next to the script.
RECORDING_SCRIPT = """
import os
from safetensors.torch import save_file
from insulens.cli.main import main
from insulens.training.train_step import TrainStep

accumulate_gradients, apply_gradients = TrainStep.accumulate_gradients, TrainStep.apply_gradients
tensors = {}

def record_batch(self, canvases, *targets):
    tensors["canvases"] = canvases
    return accumulate_gradients(self, canvases, *targets)

def record_parameters(self, *arguments):
    apply_gradients(self, *arguments)
    tensors.update(self.network.named_parameters(), mean=self.criterion.box_loss.mean)
    contiguous_tensors = {key: x.detach().contiguous() for key, x in tensors.items()}
    save_file(contiguous_tensors, __file__ + os.environ["RANK"])

TrainStep.accumulate_gradients, TrainStep.apply_gradients = record_batch, record_parameters
main()
"""


def test_two_ranks_have_different_batches_and_identical_parameters(dataset_directory, tmp_path):
    script_path = tmp_path / "record.py"
    script_path.write_text(RECORDING_SCRIPT)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    command += ["--master-addr=127.0.0.1", f"--master-port={port}", "--", script_path]
    command += ["train", dataset_directory, "--out", tmp_path / "run", "--epochs=2", "--device=cpu"]
    command += ["--set=loss.box=focal-wiou", *FAST_OPTIONS]
    loopback_interface = socket.if_indextoname(1)
    subprocess.run(command, check=True, env=os.environ | {"GLOO_SOCKET_IFNAME": loopback_interface})

    rank0_tensors, rank1_tensors = (load_file(f"{script_path}{rank}") for rank in (0, 1))
    assert len(rank0_tensors["canvases"]) == 2
    assert not torch.equal(rank0_tensors.pop("canvases"), rank1_tensors.pop("canvases"))
    assert rank0_tensors["mean"] != 1
    assert_tensors_equal(rank0_tensors, rank1_tensors)
    assert read_training_state(tmp_path / "run").is_finished
