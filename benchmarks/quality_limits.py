"""Recall as a function of image degradation, and the photo statuses of a dataset.

    python benchmarks/quality_limits.py DATA [--model PATH]
    python benchmarks/quality_limits.py DATA --split test --statuses

The first form gives the values for src/insulens/inspection/quality/rules.py, on `val`.
"""

import argparse
from collections import Counter, defaultdict
from itertools import pairwise
from typing import NamedTuple

import cv2
import numpy as np
from msgspec.structs import replace

from insulens.core.boxes import compute_iou, convert_to_rect, estimate_thickness
from insulens.data.io.loader import load_dataset
from insulens.inspection.quality.metrics import measure_quality
from insulens.inspection.quality.rules import DEFAULT_LIMITS, check_clear_conditions
from insulens.media.drawing import encode_jpeg
from insulens.media.photos import read_photo
from insulens.runtime.detector import Detector
from insulens.system.parallel import map_parallel

MIN_RECALL_FRACTION = 0.9
"""A limit is the value at which recall falls to this fraction of that on the original photos."""
MIN_MATCH_IOU = 0.3
"""A reported defect of any class at this IoU directs an inspector to the true one."""
BORDERLINE_FRACTIONS = (1.0, 0.8, 0.6, 0.4, 0.3, 0.25, 0.2, 0.1)
LONG_SIDE = 1600
SENSOR_NOISE_SIGMA = 1.5


class PhotoClassification(NamedTuple):
    status: str
    reasons: list[str]
    defect_boxes: np.ndarray


def apply_blur(pixels, level, thickness):
    return cv2.GaussianBlur(pixels, (0, 0), level * thickness)


def reduce_brightness(pixels, level, _):
    return pixels * np.float32(level)


def apply_fog(pixels, level, _):
    return pixels * np.float32(level) + 210 * (1 - level)


def reduce_resolution(pixels, level, thickness):
    scale = min(level / thickness, 1)
    return cv2.resize(pixels, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)


# The limit, its metric, the degradation, and its levels from mild to severe.
SWEEPS = [
    ("max_blur", "blur", apply_blur, (0.01, 0.015, 0.02, 0.027, 0.04)),
    ("min_brightness", "brightness", reduce_brightness, (0.5, 0.33, 0.22, 0.14, 0.07)),
    ("min_contrast", "contrast", apply_fog, (0.65, 0.5, 0.35, 0.22, 0.12)),
    ("min_thickness", "thickness", reduce_resolution, (64, 44, 32, 22, 14)),
]


def classify_photo(detector, frame, inference_result, limits=DEFAULT_LIMITS):
    detections = detector.filter_by_threshold(inference_result.detections)
    defect_classes = detector.card.get_classes_with_role("defect")
    boxes = detections.boxes[detections.get_label_mask(defect_classes)]
    reasons = check_clear_conditions(detector, frame, inference_result, limits)[0]
    status = "defect" if len(boxes) else "not_judged" if reasons else "clear"
    return PhotoClassification(status, reasons, boxes)


def get_target_boxes(sample, detector, role):
    return sample.boxes[np.isin(sample.labels, detector.card.get_classes_with_role(role))]


def evaluate_variant(detector, sample, pixels):
    """Return the quality metrics, matched defects and status of one variant of `sample`."""
    frame = read_photo(encode_jpeg(pixels, 92))
    scale = frame.width / sample.width
    string_boxes = get_target_boxes(sample, detector, "string") * scale
    # The defective string is the thickest in nearly every photo.
    box = string_boxes[estimate_thickness(string_boxes).argmax()]
    thickness = float(estimate_thickness(box))
    quality = measure_quality(frame, convert_to_rect(box), thickness)
    status, _, boxes = classify_photo(detector, frame, detector.run_inference(frame))
    ious = compute_iou(get_target_boxes(sample, detector, "defect") * scale, boxes)
    return {
        "blur": quality.blur,
        "brightness": quality.brightness,
        "contrast": quality.contrast,
        "thickness": thickness,
        "is_matched": (ious >= MIN_MATCH_IOU).any(axis=1),
        "status": status,
    }


def evaluate_all_variants(detector, sample):
    pixels = read_photo(sample.path, LONG_SIDE).pixels
    pixels = reduce_resolution(pixels, LONG_SIDE, max(pixels.shape))
    scale = pixels.shape[1] / sample.width
    thickness = estimate_thickness(get_target_boxes(sample, detector, "string")).max() * scale
    noise = np.random.default_rng(0).standard_normal(pixels.shape, np.float32) * SENSOR_NOISE_SIGMA
    results = {None: evaluate_variant(detector, sample, pixels)}
    for name, _, degrade_image, levels in SWEEPS:
        for level in levels:
            degraded = degrade_image(pixels, level, thickness)
            degraded = (degraded + noise[: degraded.shape[0], : degraded.shape[1]]).clip(0, 255)
            results[name, level] = evaluate_variant(detector, sample, degraded.astype(np.uint8))
    return results


def print_sweeps(detector, samples):
    samples = [
        sample
        for sample in samples
        if len(get_target_boxes(sample, detector, "defect"))
        and len(get_target_boxes(sample, detector, "string"))
    ]
    results = list(map_parallel(lambda sample: evaluate_all_variants(detector, sample), samples))
    if not any(result[None]["is_matched"].any() for result in results):
        raise SystemExit("the model detects no defect even in the original photos")
    for name, metric, _, levels in SWEEPS:
        print(f"\n| level | median {metric} | recall | clear, of {len(samples)} defective |")
        print("|---|---|---|---|")
        curve = []
        for level in (None, *levels):
            rows = [result[level and (name, level)] for result in results]
            value = np.median([row[metric] for row in rows])
            recall = np.concatenate([row["is_matched"] for row in rows]).mean()
            clear_count = sum(row["status"] == "clear" for row in rows)
            print(f"| {level or 'original'} | {value:.3g} | {recall:.0%} | {clear_count} |")
            curve.append((value, recall))
        min_recall, limit = MIN_RECALL_FRACTION * curve[0][1], curve[-1][0]
        for (previous_value, previous_recall), (value, recall) in pairwise(curve):
            if recall < min_recall:
                limit = np.interp(min_recall, (recall, previous_recall), (value, previous_value))
                break
        print(
            f"\n{name}: {limit:.3g} keeps {MIN_RECALL_FRACTION:.0%} of the recall; "
            f"the default is {getattr(DEFAULT_LIMITS, name)}"
        )


def print_statuses(detector, samples, fractions):
    def classify_by_fraction(sample):
        frame = detector.read_frame(sample.path)
        inference_result = detector.run_inference(frame)
        return {
            fraction: classify_photo(
                detector,
                frame,
                inference_result,
                replace(DEFAULT_LIMITS, borderline_fraction=fraction),
            )
            for fraction in (DEFAULT_LIMITS.borderline_fraction, *fractions)
        }

    groups, photo_counts, clear_counts = defaultdict(list), Counter(), Counter()
    for sample, results in zip(samples, map_parallel(classify_by_fraction, samples), strict=True):
        state = "defective" if len(get_target_boxes(sample, detector, "defect")) else "healthy"
        prefix = sample.path.name.partition("_")[0]
        groups[prefix, state].append(results[DEFAULT_LIMITS.borderline_fraction])
        photo_counts[state] += 1
        clear_counts.update(
            (state, fraction) for fraction, result in results.items() if result.status == "clear"
        )
    print("\n| photos | defect | clear | not judged | reasons |\n|---|---|---|---|---|")
    for (prefix, state), rows in sorted(groups.items()):
        counts = Counter(row.status for row in rows)
        reason_counts = Counter(
            reason for row in rows if row.status == "not_judged" for reason in row.reasons
        )
        reasons = ", ".join(f"{reason} {count}" for reason, count in reason_counts.most_common())
        print(
            f"| {len(rows)} {state} {prefix} | {counts['defect']} | {counts['clear']} "
            f"| {counts['not_judged']} | {reasons} |"
        )
    if fractions:
        print(
            f"\n| doubt | clear, of {photo_counts['defective']} defective "
            f"| of {photo_counts['healthy']} healthy |\n|---|---|---|"
        )
    for fraction in fractions:
        counts = clear_counts["defective", fraction], clear_counts["healthy", fraction]
        print(f"| {fraction} | {counts[0]} | {counts[1]} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data")
    parser.add_argument("--model")
    parser.add_argument("--split", default="val")
    parser.add_argument("--statuses", action="store_true", help="omit the degradation sweeps")
    parser.add_argument("--every", type=int, default=1, help="use every nth photo")
    options = parser.parse_args()
    detector = Detector.load(options.model, thread_count=1)
    samples = load_dataset(options.data).get_split(options.split)[:: options.every]
    # Limits are never tuned on `test`, so the tuning tables are omitted for it.
    is_tuning_split = options.split != "test"
    print_statuses(detector, samples, BORDERLINE_FRACTIONS if is_tuning_split else ())
    if is_tuning_split and not options.statuses:
        print_sweeps(detector, samples)


if __name__ == "__main__":
    main()
