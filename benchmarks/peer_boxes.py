"""Whether insulens finds the same boxes as Ultralytics, in each kind of its ONNX exports.

    python benchmarks/peer_boxes.py --peer PEER/bin/python [--exports yolov8n rtdetr-l]

See peers.py for the peer's environment. Its models have random weights and two classes, the
index at which their layouts are most similar. The photos are synthetic, one wide and one tall.
"""

import argparse
import sys
import tempfile
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from peer_workers.process import WorkerLauncher

from insulens.core.boxes import Floats, Image, compute_sizes
from insulens.core.detections import Detections
from insulens.core.nms import apply_nms
from insulens.data.scenes import draw_scene
from insulens.media.drawing import write_image
from insulens.runtime.backends.onnx_backend import OnnxBackend
from insulens.runtime.backends.protocol import NetworkOutput
from insulens.runtime.detector import Detector

EXPORTS: dict[str, tuple[str, dict[str, Any]]] = {
    **{x: (x, {}) for x in ("yolov5n", "yolov8n", "yolov9t", "yolov10n", "yolo11n", "yolo12n")},
    "yolo26n": ("yolo26n", {}),
    "yolov10n-nms-free": ("yolov10n", {"nms": False}),
    "yolo26n-nms-free": ("yolo26n", {"nms": False}),
    "yolov8n-embedded-nms": ("yolov8n", {"nms": True}),
    "yolov8n-dynamic": ("yolov8n", {"dynamic": True}),
    "yolov8n-batch-2": ("yolov8n", {"batch": 2}),
    "yolov8n-half": ("yolov8n", {"quantize": 16}),
    "rtdetr-l": ("rtdetr-l", {}),
}
_CANVAS = [160, 160]
_PHOTO_SIZES = (320, 160), (160, 320)
_COMPARED_COUNT = 30
_PIXEL_TOLERANCE, _SCORE_TOLERANCE = 0.5, 0.002


class PeerCompatibleBackend(OnnxBackend):
    """Reproduces the two postprocessing differences of the peer.

    It predicts one class for each anchor, and it suppresses boxes before it clips them.
    """

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.is_nms_free = self.card.suppression == "none"
        self.card = msgspec.structs.replace(self.card, suppression="none")

    def __call__(self, canvas: Image) -> NetworkOutput:
        boxes, scores, _ = output = super().__call__(canvas)
        if self.is_nms_free:
            return output
        classes = np.array(self.card.classes)
        detections = apply_nms(
            Detections.from_columns(boxes, classes[scores.argmax(axis=1)], scores.max(axis=1))
        )
        return NetworkOutput(
            detections.boxes, (detections.labels[:, None] == classes) * detections.scores[:, None]
        )


def compute_differences(detections: Detections, references: Detections) -> Floats:
    """Return the pixel and score errors of the top `detections` against `references`."""
    detections = detections[:_COMPARED_COUNT]
    if not len(references):
        return np.full((len(detections), 2), np.inf)
    pixels = np.abs(detections.boxes[:, None] - references.boxes).max(axis=2)
    scores = np.abs(detections.scores[:, None] - references.scores) + (
        detections.labels[:, None] != references.labels
    )
    matches = (
        np.arange(len(detections)),
        (pixels / _PIXEL_TOLERANCE + scores / _SCORE_TOLERANCE).argmin(axis=1),
    )
    return np.column_stack([pixels[matches], scores[matches]])


def compare_export(export: dict[str, Any], photos: list[Path]) -> Floats:
    detector = Detector(PeerCompatibleBackend(Path(export["path"])))
    parts = []
    for photo, peer_boxes in zip(photos, export["boxes"], strict=True):
        rows = np.reshape(peer_boxes, (-1, 6))
        # The peer keeps boxes in the padding.
        rows = rows[compute_sizes(rows[:, :4]).min(axis=1) > 0.05]
        labels = np.array(detector.card.classes)[rows[:, 5].astype(int)]
        expected = Detections.from_columns(rows[:, :4], labels, rows[:, 4]).sort_by_score()
        actual = detector(photo, 0.001)
        parts += [compute_differences(expected, actual), compute_differences(actual, expected)]
    return np.concatenate(parts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", type=Path, required=True, help="the peers' Python")
    parser.add_argument("--exports", nargs="+", choices=EXPORTS, default=EXPORTS)
    arguments = parser.parse_args()
    failed = False
    with tempfile.TemporaryDirectory() as working_directory:
        peer = WorkerLauncher(arguments.peer, "peer_jobs", Path(working_directory))
        photos = [Path(working_directory, f"{index}.png") for index in range(len(_PHOTO_SIZES))]
        for seed, (photo, size) in enumerate(zip(photos, _PHOTO_SIZES, strict=True)):
            scene = draw_scene(np.random.default_rng(seed), size).image
            # 2×2 blocks downscale without rounding errors, which random weights would amplify.
            write_image(photo, scene[::2, ::2].repeat(2, axis=0).repeat(2, axis=1))
        print("| Export | Boxes that agree | Max. pixel difference | Max. score difference |")
        print("|---|---|---|---|")
        exports = [EXPORTS[name] for name in arguments.exports]
        with peer.start_job(
            "predict_boxes", exports=exports, photos=photos, size=_CANVAS
        ) as next_export:
            for name in arguments.exports:
                errors = compare_export(next_export(), photos)
                is_match = (errors <= (_PIXEL_TOLERANCE, _SCORE_TOLERANCE)).all(axis=1)
                pixels, score = errors.max(axis=0)
                print(
                    f"| {name} | {is_match.sum()} of {len(is_match)} | {pixels:.2f} | {score:.4f} |"
                )
                failed |= not is_match.all()
    sys.exit(int(failed))


if __name__ == "__main__":
    main()
