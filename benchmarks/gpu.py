"""insulens beside Ultralytics on one GPU.

    python benchmarks/gpu.py training DATA --peer PEER/bin/python
    python benchmarks/gpu.py baseline DATA --peer PEER/bin/python --out DIR [--seed N]
    python benchmarks/gpu.py detection PHOTOS --peer PEER/bin/python

`training` times YOLO11n from random weights on mosaics, with SGD, mixed precision, cached photos
and a loader process for each spare core. `baseline` trains it to the end, and writes each tool's
ONNX file for `insulens compare`. `detection` times a directory of large photos, and needs
onnxruntime-gpu; the peer is YOLO26n with random weights, in half precision.
The input is copied, because the peer rewrites some JPEGs in place.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from unittest.mock import patch

import torch

WARMUP_STEPS, TIMED_STEPS = 60, 150
DETECTION_ROUNDS = 3
RESULT_PREFIX = "result:"


class StepTimer:
    """Called before each training step. Prints the images per second, and exits the process."""

    def __init__(self, batch_size: int) -> None:
        self.batch_size, self.timestamps = batch_size, []

    def __call__(self, *_: object) -> None:
        if len(self.timestamps) in (WARMUP_STEPS, WARMUP_STEPS + TIMED_STEPS):
            torch.cuda.synchronize()
        self.timestamps.append(time.perf_counter())
        if len(self.timestamps) > WARMUP_STEPS + TIMED_STEPS:
            seconds = self.timestamps[-1] - self.timestamps[WARMUP_STEPS]
            print_result(f"{TIMED_STEPS * self.batch_size / seconds:.0f} images per second")
            raise SystemExit


def print_result(text: str) -> None:
    print(f"\n{RESULT_PREFIX} {text}", flush=True)


def train_insulens(arguments: argparse.Namespace) -> None:
    from insulens import train
    from insulens.training.distributed import configure_allocator
    from insulens.training.train_step import TrainStep

    accumulate_gradients, timer = TrainStep.accumulate_gradients, StepTimer(arguments.batch)

    def run_step(*step_arguments: object) -> object:
        if arguments.action == "training":
            timer()
        return accumulate_gradients(*step_arguments)

    configure_allocator()
    settings = {"size": arguments.size, "batch": arguments.batch, "seed": arguments.seed}
    with patch.object(TrainStep, "accumulate_gradients", run_step):
        run = train(
            arguments.input,
            arguments.input.parent / "run",
            preset="yolo11n",
            epochs=arguments.epochs,
            settings=settings | {"validations": 1},
        )
    shutil.copy(run / "model.onnx", arguments.out / f"insulens-{arguments.seed}.onnx")


def train_peer(arguments: argparse.Namespace) -> None:
    from ultralytics import YOLO

    model = YOLO("yolo11n.yaml")
    if arguments.action == "training":
        model.add_callback("on_train_batch_start", StepTimer(arguments.batch))
    model.train(
        data=arguments.input / "data.yaml",
        project=arguments.input.parent / "runs",
        imgsz=arguments.size,
        batch=arguments.batch,
        epochs=arguments.epochs,
        seed=arguments.seed,
        optimizer="SGD",
        cache="ram",
        workers=len(os.sched_getaffinity(0)) - 1,
        **dict.fromkeys(("pretrained", "val", "plots", "deterministic"), False),
        save=arguments.action == "baseline",
    )
    path = model.export(format="onnx", imgsz=arguments.size, simplify=False, device="cpu")
    shutil.copy(path, arguments.out / f"ultralytics-{arguments.seed}.onnx")


def measure_detection(title: str, detect_photos: Callable[[], int]) -> None:
    """Print the time per photo of `detect_photos`, which returns its photo count."""
    durations = []
    for _ in range(1 + DETECTION_ROUNDS):
        start_time = time.perf_counter()
        photo_count = detect_photos()
        durations.append(1000 * (time.perf_counter() - start_time) / photo_count)
    median = statistics.median(durations[1:])
    print_result(f"{title}, {median:.1f} ms per photo ({durations[0]:.0f} in the warm-up round)")


def detect_with_insulens(arguments: argparse.Namespace) -> None:
    from insulens import Detector
    from insulens.media.discovery import find_inputs
    from insulens.runtime.streaming import stream_results

    inputs = find_inputs([arguments.input]) * 6
    for device, mode in ("cuda", "zoom"), ("cuda", "whole"), ("cpu", "zoom"), ("cpu", "whole"):
        detector = Detector.load(arguments.model, mode=mode, device=device).with_thread_count(1)
        measure_detection(
            f"{mode} on {device}",
            lambda detector=detector: len(list(stream_results(detector, inputs))),
        )


def detect_with_peer(arguments: argparse.Namespace) -> None:
    from sahi import AutoDetectionModel
    from sahi.predict import get_sliced_prediction
    from ultralytics import YOLO

    model, photos = YOLO("yolo26n.yaml"), sorted(map(str, arguments.input.iterdir()))
    measure_detection(
        "whole", lambda: len(model.predict(arguments.input, device=0, half=True, verbose=False))
    )
    sliced_model = AutoDetectionModel.from_pretrained(
        "ultralytics", model=model, confidence_threshold=0.25, device="cuda:0", image_size=640
    )
    measure_detection(
        "SAHI",
        lambda: len([get_sliced_prediction(x, sliced_model, 640, 640, verbose=0) for x in photos]),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("action", choices=["training", "baseline", "detection"])
    parser.add_argument("input", type=Path)
    parser.add_argument("--peer", help="the Python of the peer's environment")
    parser.add_argument("--out", type=Path, default=Path())
    parser.add_argument("--model", type=Path, help="default: the bundled model")
    for name, default in {"size": 640, "batch": 32, "epochs": 100, "seed": 0}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--worker", choices=["insulens", "peer"], help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.worker:
        jobs = {"insulens": train_insulens, "peer": train_peer}
        if arguments.action == "detection":
            jobs = {"insulens": detect_with_insulens, "peer": detect_with_peer}
        with tempfile.TemporaryDirectory() as directory:
            arguments.input = shutil.copytree(arguments.input, Path(directory, "input"))
            jobs[arguments.worker](arguments)
        return
    environment = os.environ | {"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false"}
    print(torch.cuda.get_device_name())
    for worker, python in ("insulens", sys.executable), ("peer", arguments.peer):
        if python:
            command = [python, *sys.argv, f"--worker={worker}"]
            for line in subprocess.check_output(command, env=environment, text=True).splitlines():
                if line.startswith(RESULT_PREFIX):
                    print(f"{worker}:{line.removeprefix(RESULT_PREFIX)}", flush=True)


if __name__ == "__main__":
    main()
