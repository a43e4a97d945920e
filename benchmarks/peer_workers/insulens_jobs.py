"""The jobs of insulens, and the preparation of the inputs for both workers."""

import shutil
import tempfile
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import cycle, islice
from pathlib import Path
from typing import Any, get_args
from unittest import mock

import cv2
import numpy as np

import insulens
from insulens.core.boxes import compute_iou
from insulens.core.detections import Detections
from insulens.core.model_card import Mode
from insulens.core.view import round_up_to_stride
from insulens.data.io.loader import load_dataset
from insulens.data.io.writer import write_dataset
from insulens.data.sample import Sample
from insulens.media.discovery import find_inputs
from insulens.media.photos import read_photo, read_photo_size
from insulens.media.video import read_video
from insulens.runtime.detector import Detector
from insulens.runtime.streaming import InputFrame, detect_frame, stream_results
from insulens.system.parallel import map_parallel
from peer_workers.process import Results, measure_rounds, measure_training_steps, serve_jobs


def prepare_inputs(data: str, flight: str, video: str | None, fraction: float) -> Results:
    """Copy the inputs to the working directory, because the peer rewrites some JPEGs in place."""
    dataset = load_dataset(Path(data))
    test = dataset.get_split("test")
    common_size = Counter((item.width, item.height) for item in test).most_common(1)[0][0]
    flight_photos = [item.path for item in find_inputs([Path(flight)]) if not item.is_video]
    large = [item.path for item in test if _is_large(item)]
    small = [item.path for item in test if (item.width, item.height) == common_size]
    sets = {
        "flight": _copy_photos("flight", flight_photos, fraction * len(flight_photos)),
        "repeated": _copy_photos("repeated", flight_photos, fraction * 40),
        "large": _copy_photos("large", large, fraction * min(len(large), 10)),
        "small": _copy_photos("small", small, fraction * 100),
        "video": _copy_video(
            Path(video)
            if video
            else _write_panning_video(flight_photos[0], max(round(fraction * 180), 30))
        ),
    }
    items = [("train", item, None) for item in dataset.get_split("train")[::11][:64]]
    items += [("val", item, None) for item in dataset.get_split("val") if not _is_large(item)][:2]
    Path("training").mkdir()
    write_dataset(Path("training"), dataset.classes, items)
    spec = next(Path("training").glob("*.yaml")).resolve()
    yield sets | {"training": spec, "classes": len(dataset.classes)}


def _is_large(sample: Sample) -> bool:
    return 9e6 <= sample.width * sample.height <= 24e6


def _copy_photos(name: str, photos: Sequence[Path], count: float) -> dict[str, Any]:
    directory = Path(name).resolve()
    directory.mkdir()
    for index, photo in enumerate(islice(cycle(photos), max(round(count), 1))):
        shutil.copyfile(photo, directory / f"{index:03}{photo.suffix}")
    return _describe_input(directory, *read_photo_size(photos[0]))


def _write_panning_video(photo: Path, frames: int) -> Path:
    pixels = cv2.resize(read_photo(photo).pixels[..., ::-1], (2560, 1440))
    writer = cv2.VideoWriter("panning.mp4", cv2.VideoWriter.fourcc(*"mp4v"), 30, (1920, 1080))
    for step in range(frames):
        writer.write(pixels[step : step + 1080, 3 * step : 3 * step + 1920])
    writer.release()
    return Path("panning.mp4")


def _copy_video(path: Path) -> dict[str, Any]:
    copy = Path(shutil.copyfile(path, f"video{path.suffix}")).resolve()
    video = cv2.VideoCapture(str(copy))
    size = round(video.get(cv2.CAP_PROP_FRAME_WIDTH)), round(video.get(cv2.CAP_PROP_FRAME_HEIGHT))
    return _describe_input(copy, *size) | {"rate": video.get(cv2.CAP_PROP_FPS)}


def _describe_input(path: Path, width: int, height: int) -> dict[str, Any]:
    canvas = [round_up_to_stride(side * 640 / max(width, height)) for side in (height, width)]
    return {"path": path, "shape": f"{width}×{height}", "canvas": canvas}


def measure_detect(
    model: str | None, device: str, mode: str, source: str, repeats: int = 1
) -> Results:
    """Time the work of `insulens detect`, without its startup."""
    detector = Detector.load(model, mode=mode, device=device)
    inputs = find_inputs([Path(source)])
    list(stream_results(detector, inputs[:2]))
    return measure_rounds(lambda: sum(1 for _ in stream_results(detector, inputs * repeats)))


def measure_every_frame(model: str | None, device: str, source: str) -> Results:
    detector = Detector.load(model, mode="whole", device=device).with_thread_count(1)

    def process_video() -> int:
        input_frames = (
            InputFrame("video", Path(source), item) for item in read_video(Path(source), 0.002)
        )
        return sum(
            1
            for _ in map_parallel(
                lambda input_frame: detect_frame(detector, input_frame), input_frames
            )
        )

    list(map_parallel(detector, [np.zeros((64, 64, 3), np.uint8)]))
    return measure_rounds(process_video)


def count_strings(model: str | None, device: str, source: str) -> Results:
    detector = Detector.load(model, mode="zoom", device=device)
    photos = sorted(Path(source).iterdir())
    region_lists = map_parallel(
        lambda photo: detector.run_inference(detector.read_frame(photo)).insulator_regions, photos
    )
    yield {
        "photos": len(photos),
        "strings": sum(region.is_high_resolution for item in region_lists for region in item),
    }


def measure_recall(
    model: str | None, device: str, data: str, flight: str, fraction: float
) -> Results:
    """Yield (true positives, labeled defects, false positives) by photo set and mode."""
    dataset = load_dataset(Path(data))
    test = dataset.get_split("test")[:: round(1 / fraction)]
    # The flight's labels have the dataset's class numbers, and perhaps no names.
    names = {key: x for index, x in enumerate(dataset.classes) for key in (str(index), x)}
    flight_photos = [
        item.remap_labels(names) for _, item in load_dataset(Path(flight)).iter_samples()
    ]
    flight_photos = flight_photos[:: round(1 / fraction)]
    sets = {
        "`test` photos of 9 to 24 MP": [item for item in test if _is_large(item)],
        "All `test` photos": test,
        "Flight photos": flight_photos,
    }
    table: dict[str, dict[str, list[int]]] = {name: {} for name in sets}
    for mode in get_args(Mode):
        detector = Detector.load(model, mode=mode, device=device)
        detections = map_parallel(detector, [item.path for item in test + flight_photos])
        counts = {
            sample: _count_matches(sample, item, detector.card.get_classes_with_role("defect"))
            for sample, item in zip(test + flight_photos, detections, strict=True)
        }
        for name, samples in sets.items():
            table[name][mode] = np.sum([(0, 0, 0), *(counts[x] for x in samples)], axis=0).tolist()
    yield table


def _count_matches(
    sample: Sample, detections: Detections, defects: Sequence[str]
) -> tuple[int, int, int]:
    detections = detections[detections.get_label_mask(defects)]
    overlaps = compute_iou(detections.boxes, sample.boxes) * (
        detections.labels[:, None] == sample.labels
    )
    true_positives = 0
    for row in overlaps:
        if row.max(initial=0) >= 0.5:
            overlaps[:, row.argmax()] = 0
            true_positives += 1
    return (
        true_positives,
        int(np.isin(sample.labels, defects).sum()),
        len(detections) - true_positives,
    )


def measure_training(
    data: str, size: int, batch: int, steps: int, fp32: bool, is_command: bool
) -> Results:
    from insulens.training.distributed import configure_allocator
    from insulens.training.train_step import TrainStep

    if is_command:
        configure_allocator()
    accumulate_gradients = TrainStep.accumulate_gradients

    def run_training(record_step: Callable[..., None]) -> None:
        def run_timed_step(*arguments: Any) -> Any:
            record_step()
            return accumulate_gradients(*arguments)

        settings = {"size": size, "batch": batch, "validations": 1, "mixed": not fp32}
        with (
            tempfile.TemporaryDirectory() as directory,
            mock.patch.object(TrainStep, "accumulate_gradients", run_timed_step),
        ):
            insulens.train(data, directory, preset="yolo11n", settings=settings, device="cpu")

    return measure_training_steps(run_training, steps, batch)


if __name__ == "__main__":
    serve_jobs(
        prepare_inputs,
        measure_detect,
        measure_every_frame,
        count_strings,
        measure_recall,
        measure_training,
    )
