"""insulens beside Ultralytics and SAHI, on this machine's CPU.

    python -m venv PEER && PEER/bin/pip install -r benchmarks/peers-requirements.txt
    python benchmarks/peers.py DATA FLIGHT --peer PEER/bin/python [--rows zoom-flight cold]

DATA is a dataset with train, val and test splits, and FLIGHT a directory of large drone photos
with YOLO labels. The two tools run alternately in separate processes, and each value is the
median of its rounds.
The peer is YOLO26n with random weights and DATA's class count, exported for the photos' aspect
ratio, at OpenVINO's default precision and on all CPUs. It detects nothing, so it spends no time on
boxes.
"""

import argparse
import operator
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from peer_workers.process import CPU_COUNT, WorkerLauncher

Job = tuple[str, dict[str, Any]]
_FIRST_RESULT = (
    "import sys; from ultralytics import YOLO; model, photo, *size = sys.argv[1:]; "
    "results = YOLO(model, task='detect')(photo, imgsz=list(map(int, size)), device='cpu'); "
    "print(len(results[0]), flush=True)"
)


class Row(NamedTuple):
    workload: str
    baseline: str
    insulens_values: list[float]
    peer_values: list[float]
    unit: str = "ms"

    def __str__(self) -> str:
        value, peer_value = map(statistics.median, (self.insulens_values, self.peer_values))
        ratios = list(map(operator.truediv, self.peer_values, self.insulens_values))
        cells = [f"{x:,.{int(x < 100)}f} {self.unit}" for x in (value, peer_value)]
        ratio = f"{peer_value / value:.2f}× ({min(ratios):.2f} to {max(ratios):.2f})"
        return _format_row(self.workload, self.baseline, *cells, ratio)


class Comparison:
    def __init__(self, arguments: argparse.Namespace, working_directory: Path) -> None:
        self.arguments, self.fraction = arguments, 0.1 if arguments.quick else 1
        self.insulens = WorkerLauncher(Path(sys.executable), "insulens_jobs", working_directory)
        self.peer = WorkerLauncher(arguments.peer, "peer_jobs", working_directory)
        self.model = {"model": arguments.model, "device": arguments.device}
        self.precision = {"fp32": arguments.fp32}
        self.data = {"data": arguments.data, "flight": arguments.flight, "fraction": self.fraction}
        self.sets = self.insulens.run_once("prepare_inputs", video=arguments.video, **self.data)
        self.photo = min(Path(self.sets["flight"]["path"]).iterdir())
        self.exports: dict[str, str] = {}
        self.versions: dict[str, str] = {}

    def export_peer_model(self, size: list[int], format: str = "openvino") -> str:
        if (key := f"{format} {size}") not in self.exports:
            settings = {"classes": self.sets["classes"], "format": format, "size": size}
            export = self.peer.run_once("export_yolo26n", photos=[self.photo], **settings)
            self.exports[key], self.versions = export["path"], export["versions"]
        return self.exports[key]

    def measure_alternately(
        self, insulens_job: Job, peer_job: Job, rounds: int = 3
    ) -> tuple[list[float], list[float]]:
        """Return the milliseconds per item of each job, for each round."""
        with (
            self.insulens.start_job(insulens_job[0], **insulens_job[1]) as run_insulens,
            self.peer.start_job(peer_job[0], **peer_job[1]) as run_peer,
        ):
            rounds_run = [
                (run_insulens(), run_peer()) for _ in range(1 if self.arguments.quick else rounds)
            ]
        return [1000 * x["seconds"] for x, _ in rounds_run], [
            1000 * x["seconds"] for _, x in rounds_run
        ]

    def compare_zoom(self, name: str) -> Iterator[Row]:
        source = self.sets[name]["path"]
        counts = self.insulens.run_once("count_strings", source=source, **self.model)
        # With only a few photos, a core would idle while the last one is finished.
        repeats = 1 if self.arguments.quick else 30 // counts["photos"]
        insulens_job = (
            "measure_detect",
            {"mode": "zoom", "source": source, "repeats": repeats, **self.model},
        )
        peer_path = self.export_peer_model([640, 640])
        peer_job = "measure_sliced", {"model": peer_path, "source": source, **self.precision}
        photos = "flight photos" if name == "flight" else "`test` photos of 9 to 24 MP"
        workload = f"`zoom`, {counts['photos']} {photos}, {counts['strings']} strings examined"
        yield Row(
            workload,
            "SAHI, YOLO26n on OpenVINO",
            *self.measure_alternately(insulens_job, peer_job),
        )

    def compare_whole(self, name: str, format: str = "openvino") -> Iterator[Row]:
        photos = self.sets[name]
        peer_path = self.export_peer_model(photos["canvas"], format)
        insulens_job = {"mode": "whole", "source": photos["path"], **self.model}
        settings = {"model": peer_path, "size": photos["canvas"], "source": photos["path"]}
        peer_job = "measure_whole", settings | self.precision
        workload = f"`whole`, {photos['shape']} photos"
        if format == "onnx":
            times = self.measure_alternately(
                ("measure_detect", insulens_job | {"model": peer_path}), peer_job
            )
            yield Row(f"{workload}, the peer's ONNX file", "The peer, on that file", *times)
        else:
            yield Row(
                workload,
                "YOLO26n on OpenVINO",
                *self.measure_alternately(("measure_detect", insulens_job), peer_job),
            )

    def compare_video(self) -> Iterator[Row]:
        video = self.sets["video"]
        insulens_job = {"source": video["path"], **self.model}
        size = video["canvas"]
        peer_job = {"model": self.export_peer_model(size), "size": size, "source": video["path"]}
        for frames, job, stride in (
            ("every frame", ("measure_every_frame", insulens_job), 1),
            (
                "two frames a second",
                ("measure_detect", insulens_job | {"mode": "whole"}),
                round(video["rate"] / 2),
            ),
        ):
            times = self.measure_alternately(
                job, ("measure_whole", peer_job | self.precision | {"stride": stride})
            )
            workload = f"`whole`, {video['shape']} video, {frames}"
            yield Row(workload, "YOLO26n on OpenVINO", *times)

    def compare_cold(self) -> Iterator[Row]:
        size, photo = self.sets["flight"]["canvas"], str(self.photo)
        options = [f"--{key}={value}" for key, value in self.model.items() if value]
        insulens_job = "-m", "insulens", "detect", photo, *options
        peer_job = "-c", _FIRST_RESULT, self.export_peer_model(size), photo, *map(str, size)
        rounds_run = [
            (
                *_measure_first_result(self.insulens, insulens_job),
                *_measure_first_result(self.peer, peer_job),
            )
            for _ in range(2 if self.arguments.quick else 4)
        ]
        # The first round only fills the caches of bytecode and files.
        insulens_ms, insulens_mb, peer_ms, peer_mb = map(list, zip(*rounds_run[1:], strict=True))
        baseline = "YOLO26n on OpenVINO"
        yield Row("Cold start to a flight photo's result", baseline, insulens_ms, peer_ms)
        yield Row("Peak memory of that run", baseline, insulens_mb, peer_mb, "MB")

    def compare_training(self) -> Iterator[Row]:
        size, batch = (128, 4) if self.arguments.quick else (640, 8)
        job = (
            "measure_training",
            {"data": self.sets["training"], "size": size, "batch": batch, "steps": 4},
        )
        for interface in ("the command", "Python"):
            settings = job[1] | self.precision | {"is_command": interface == "the command"}
            workload = f"Training `yolo11n` through {interface}, {size} px, batches of {batch}"
            durations = self.measure_alternately((job[0], settings), job, 2)
            yield Row(workload, "The peer's YOLO11n", *durations)

    def print_recall(self) -> None:
        print("\nTrue positives at the model's thresholds and IoU 0.5:\n")
        table = self.insulens.run_once("measure_recall", **self.model, **self.data)
        _print_header("Photos", *(f"`{mode}`" for mode in next(iter(table.values()))))
        for name, modes in table.items():
            cells = (
                f"{true_positives / total:.1%} ({true_positives} of {total}), {false} false"
                if total
                else "no defects"
                for true_positives, total, false in modes.values()
            )
            print(_format_row(name, *cells))


ROWS: dict[str, Callable[[Comparison], Iterator[Row]]] = {
    "zoom-flight": partial(Comparison.compare_zoom, name="flight"),
    "zoom-test": partial(Comparison.compare_zoom, name="large"),
    "whole-large": partial(Comparison.compare_whole, name="repeated"),
    "whole-small": partial(Comparison.compare_whole, name="small"),
    "whole-video": Comparison.compare_video,
    "peer-file": partial(Comparison.compare_whole, name="repeated", format="onnx"),
    "cold": Comparison.compare_cold,
    "training": Comparison.compare_training,
}


def _measure_first_result(
    launcher: WorkerLauncher, arguments: tuple[str, ...]
) -> tuple[float, float]:
    """Return the milliseconds until a new process prints a line, and its peak memory in MB.

    A child's peak starts at its parent's, which is why this script imports no library.
    """
    start = time.perf_counter()
    with launcher.start_process(*arguments) as process:
        launcher.read_line(process)
        seconds = time.perf_counter() - start
        peak = os.wait4(process.pid, 0)[2].ru_maxrss
    return 1000 * seconds, peak * (1 if sys.platform == "darwin" else 1024) / 1e6


def _format_row(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


def _print_header(*names: str) -> None:
    print(_format_row(*names), "|---" * len(names) + "|", sep="\n", flush=True)


def _parse_existing_path(path: str) -> Path:
    if not Path(path).exists():
        raise argparse.ArgumentTypeError(f"{path} does not exist")
    return Path(path).absolute()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=_parse_existing_path)
    parser.add_argument("flight", type=_parse_existing_path)
    parser.add_argument(
        "--peer", type=_parse_existing_path, required=True, help="the peers' Python"
    )
    parser.add_argument("--model", type=_parse_existing_path, help="default: the bundled model")
    parser.add_argument("--device", default="cpu", choices=["cpu", "openvino"], help="for insulens")
    parser.add_argument(
        "--video", type=_parse_existing_path, help="default: a pan over a flight photo"
    )
    parser.add_argument("--rows", nargs="+", choices=[*ROWS, "recall"], default=[*ROWS, "recall"])
    parser.add_argument("--fp32", action="store_true", help="disable bfloat16 on both sides")
    parser.add_argument("--quick", action="store_true", help="only check that the rows run")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as working_directory:
        comparison = Comparison(arguments, Path(working_directory))
        _print_header("Work", "Against", "insulens", "Peer", "Ratio (range of rounds)")
        for name in filter(ROWS.__contains__, arguments.rows):
            for row in ROWS[name](comparison):
                print(row, flush=True)
        versions = "".join(f", {name} {number}" for name, number in comparison.versions.items())
        print(f"\nTimes are for one photo, frame or image. Cores: {CPU_COUNT}{versions}.")
        if "recall" in arguments.rows:
            comparison.print_recall()


if __name__ == "__main__":
    main()
