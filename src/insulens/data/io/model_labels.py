"""A dataset of model-labelled boxes, to be corrected in a labelling tool."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from insulens.core.boxes import compute_sizes
from insulens.core.model_card import ModelCard
from insulens.core.records import PhotoResult, convert_from_records
from insulens.data.io.writer import DatasetItem, LabelFormat, validate_replaceable, write_dataset
from insulens.data.sample import Sample
from insulens.media.discovery import InputFile
from insulens.media.video import read_frame
from insulens.system.filesystem import prepare_output_directory, validate_output_directory
from insulens.system.progress import track_progress

logger = logging.getLogger(__name__)
_README_TEMPLATE = """# Model-labelled dataset

These boxes are the predictions of the model `{name}`. Nobody has checked them.
A photo without a defect box may still show a defect: correct the labels before training.
"""


class ModelLabelWriter:
    """Writes detection results as a dataset with one split, `train`.

    The constructor validates `output_directory`, so that a mistake is reported before inference.

    Args:
        output_directory: A new directory, or an unmodified output of an earlier call.
        input_files: The photos and videos that the results refer to by name.
        card: Provides the model's name and classes.
        label_format: The format of the label files.
    """

    def __init__(
        self,
        output_directory: Path,
        input_files: Sequence[InputFile],
        card: ModelCard,
        label_format: LabelFormat = "yolo",
    ) -> None:
        self._output_directory, self._card, self._label_format = (
            output_directory,
            card,
            label_format,
        )
        self._paths = {input_file.name: input_file.path for input_file in input_files}
        validate_output_directory(output_directory, self._paths.values())
        prepare_output_directory(output_directory, "detect --labels")
        validate_replaceable(output_directory)

    def record_results(self, results: Iterable[PhotoResult]) -> Iterator[PhotoResult]:
        """Yield `results` unchanged, and write them once the last one has been consumed."""
        recorded = []
        for result in results:
            recorded.append(result)
            yield result
        self.write_results(recorded)

    def write_results(self, results: Iterable[PhotoResult]) -> None:
        """Write the photo or video frame of each readable result, with its detections."""
        readable = [result for result in results if not result.error]
        if not readable:
            return
        items = map(self._build_item, track_progress(readable, "Writing labels", len(readable)))
        readme = _README_TEMPLATE.format(name=self._card.name)
        write_dataset(self._output_directory, self._card.classes, items, self._label_format, readme)
        logger.info("Wrote %d model-labelled photos to %s", len(readable), self._output_directory)

    def _build_item(self, result: PhotoResult) -> DatasetItem:
        path, pixels, group = self._paths[result.path], None, ""
        if isinstance(result.time, float):
            # The frames of a video show the same strings, so they must be in the same split.
            pixels, group = read_frame(path, result.time).pixels, result.path
            path = get_frame_path(path, result.time)
        detections = convert_from_records(result.detections)
        detections = detections[(compute_sizes(detections.boxes) >= 1).all(axis=1)]
        flags, size = np.zeros(len(detections), bool), (result.width or 0, result.height or 0)
        sample = Sample(path, *size, detections.boxes, detections.labels, flags, flags, group)
        return "train", sample, pixels


def get_frame_path(video_path: Path, time: float) -> Path:
    """Return the photo name for the frame of `video_path` at `time`, in seconds."""
    return video_path.with_name(f"{video_path.stem}_{time:08.3f}s.jpg")
