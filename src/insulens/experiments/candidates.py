"""The models and COCO results files in a comparison."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from insulens.evaluation.predictions import ClassNameMapping, ModelPredictions
from insulens.evaluation.split import Split
from insulens.experiments.profiling import ModelProfile, profile_model
from insulens.runtime.detector import Detector
from insulens.runtime.options import DetectorOptions
from insulens.system.errors import InsulensError


@dataclass(frozen=True, slots=True, eq=False)
class CandidateModel:
    """A source of predictions: a detector, or a COCO results file if `detector` is None."""

    path: Path
    detector: Detector | None
    options: DetectorOptions

    @classmethod
    def from_path(cls, path: Path, options: DetectorOptions) -> Self:
        """Load the model at `path`, which overrides `options.model`, unless it is a JSON file."""
        if path.suffix.lower() == ".json":
            return cls(path, None, options)
        return cls(path, Detector.from_options(replace(options, model=path)), options)

    def validate_split(self, split: Split) -> None:
        """Raise the InsulensError that `predict_split` would raise, without running inference."""
        if not self.detector:
            self.predict_split(split)
            return
        try:
            ClassNameMapping(self.detector.card, split.dataset.classes)
        except InsulensError as error:
            raise InsulensError(f"{self.path}: {error}") from None

    def predict_split(self, split: Split) -> tuple[ModelPredictions, ModelProfile | None]:
        """Return the predictions for `split`, and the profile, which is None for a results file."""
        if not self.detector:
            return ModelPredictions.from_coco_results(split, self.path, self.options.roles), None
        predictions = ModelPredictions.from_detector(split, self.detector)
        return predictions, profile_model(self.detector, self.path, split.samples)
