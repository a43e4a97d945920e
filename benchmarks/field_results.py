"""Located defects, false alarms and photo statuses of a model, as an inspector would count them.

    python benchmarks/field_results.py [--data DATA --split test] [--flight DIR] [--unlabelled DIR]
        [--pin-scenes N] [--model PATH]

--flight has YOLO labels of defects only. --unlabelled has photos without a detectable defect, such
as healthy glass or an unsupported insulator type, and can be repeated.
"""

import argparse
from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from quality_limits import classify_photo

from insulens.core.boxes import compute_ioa, compute_iou
from insulens.core.detections import Detections
from insulens.core.view import Frame
from insulens.data.io.loader import load_dataset
from insulens.data.scenes import draw_scene
from insulens.evaluation.metrics.scores import compute_metrics
from insulens.media.discovery import find_inputs
from insulens.media.photos import read_photo
from insulens.runtime.detector import Detector
from insulens.system.parallel import map_parallel

NO_BOXES = np.zeros((0, 4))


class PhotoRow(NamedTuple):
    status: str
    reasons: list[str]
    detections: Detections
    defect_count: int
    located_count: int
    alarm_count: int


def evaluate_photo(detector: Detector, photo: tuple[Callable[[], Frame], np.ndarray]) -> PhotoRow:
    """A defect is located by a box of any defect class at IoU 0.2, or that is mostly inside it."""
    frame, targets = photo[0](), photo[1]
    result = detector.run_inference(frame)
    status, reasons, boxes = classify_photo(detector, frame, result)
    matches = (compute_iou(boxes, targets) >= 0.2) | (compute_ioa(boxes, targets) >= 0.7)
    located_count, alarm_count = matches.any(axis=0).sum(), (~matches.any(axis=1)).sum()
    return PhotoRow(status, reasons, result.detections, len(targets), located_count, alarm_count)


def print_row(name: str, rows: list[PhotoRow]) -> None:
    statuses = Counter(row.status for row in rows)
    reasons = Counter(reason for row in rows if row.status != "defect" for reason in row.reasons)
    defects, located, alarms = (sum(row[column] for row in rows) for column in (3, 4, 5))
    cells = [f"{len(rows)} {name}", f"{located} of {defects}", alarms]
    cells += [statuses[status] for status in ("defect", "not_judged", "clear")]
    cells.append(", ".join(f"{reason} {count}" for reason, count in reasons.most_common()))
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def render_pin_scene(seed: int) -> Frame:
    return Frame.from_pixels(draw_scene(np.random.default_rng([seed, 77]), style="pins").image)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path)
    parser.add_argument("--split", default="val")
    parser.add_argument("--flight", type=Path)
    parser.add_argument("--unlabelled", type=Path, action="append", default=[])
    parser.add_argument("--pin-scenes", type=int, default=0)
    parser.add_argument("--model")
    options = parser.parse_args()
    detector = Detector.load(options.model, thread_count=1)
    defect_classes = detector.card.get_classes_with_role("defect")

    def evaluate_photos(photos: Iterable) -> list[PhotoRow]:
        return list(map_parallel(partial(evaluate_photo, detector), photos))

    print("| Photos | Located | Other alarms | defect | not_judged | clear | Reasons |")
    print("|---" * 7 + "|")
    if options.flight:
        samples = (sample for _, sample in load_dataset(options.flight).iter_samples())
        print_row(
            "flight", evaluate_photos((partial(read_photo, s.path), s.boxes) for s in samples)
        )
    for directory in options.unlabelled:
        photos = ((partial(read_photo, item.path), NO_BOXES) for item in find_inputs([directory]))
        print_row(directory.name, evaluate_photos(photos))
    if options.pin_scenes:
        photos = ((partial(render_pin_scene, seed), NO_BOXES) for seed in range(options.pin_scenes))
        print_row("synthetic pins", evaluate_photos(photos))
    if options.data:
        samples = load_dataset(options.data).get_split(options.split)
        rows = evaluate_photos(
            (partial(read_photo, s.path), s.boxes[np.isin(s.labels, defect_classes)])
            for s in samples
        )
        print_row("defective", [row for row in rows if row.defect_count])
        print_row("healthy", [row for row in rows if not row.defect_count])
        metrics = compute_metrics(samples, [row.detections for row in rows], detector.card.classes)
        scores = (f"{name} {100 * (x.map50 or 0):.1f}" for name, x in metrics.classes.items())
        print(f"\nmAP50 {100 * metrics.map50:.1f}:", ", ".join(scores))


if __name__ == "__main__":
    main()
