"""`insulens.evaluate`: evaluate a model or its saved predictions on full photos."""

import logging
from collections.abc import Collection, Mapping
from pathlib import Path

from insulens.core.model_card import Mode, validate_class_names
from insulens.data.io.loader import load_dataset
from insulens.data.io.writer import prepare_dataset_output
from insulens.evaluation.coco_results import write_coco_results
from insulens.evaluation.evaluator import Evaluation, Evaluator
from insulens.evaluation.metrics.bootstrap import sample_bootstrap_weights
from insulens.evaluation.predictions import ModelPredictions
from insulens.evaluation.reporting.summary import build_weather_table, format_evaluation
from insulens.evaluation.robustness import evaluate_synthetic_weather, evaluate_weather_tags
from insulens.evaluation.sources import evaluate_sources
from insulens.evaluation.split import Split
from insulens.runtime.detector import Detector
from insulens.runtime.options import DetectorOptions
from insulens.system.errors import InsulensError, translate_import_errors
from insulens.system.filesystem import write_atomically, write_json

logger = logging.getLogger(__name__)


def evaluate(
    data: Path | str,
    *,
    model: Path | str | None = None,
    split: str | None = None,
    predictions: Path | str | None = None,
    mode: Mode | None = None,
    device: str = "cpu",
    finder: Path | str | None = None,
    roles: Mapping[str, str] | None = None,
    without: Collection[str] = (),
    weather: bool = False,
    ultralytics_ap: bool = False,
    out: Path | str | None = None,
) -> Evaluation:
    """Evaluate `model`, or the COCO results in `predictions`, on one split of `data`.

    Args:
        data: A dataset's directory, YAML file or JSON file.
        model: An ONNX file or a training output directory; None selects the bundled model.
        split: The split's name. The default is the first of val, test and train that exists.
        predictions: A COCO results file. It excludes `model`, `mode`, `finder` and `weather`.
        mode: One of zoom, whole and tiles; None selects the mode in the model card.
        device: One of cpu, openvino, cuda, cuda:N, tensorrt and coreml.
        finder: A second model, which proposes the insulator strings for zoom mode.
        roles: Overrides of the class roles: class name to string, defect or healthy.
        without: The classes to exclude from the means and totals.
        weather: Also evaluate under each synthetic weather and strength.
        ultralytics_ap: Also compute AP by the rules of Ultralytics 8.3.
        out: A directory for the metrics, the predictions, the plots and the error gallery. It
            requires the `train` extra.

    Returns:
        The fields of `evaluate --json`. AP, precision and recall are fractions in [0, 1].

    Raises:
        InsulensError: An argument or an input file is invalid.
    """
    if predictions is not None and (model or mode or finder or weather):
        raise InsulensError(
            "--predictions cannot be combined with --model, --mode, --finder or --weather, "
            "which require running a model: remove them or --predictions"
        )
    if out is not None:
        # Import before inference, so that a missing extra is reported immediately.
        with translate_import_errors():
            from insulens.evaluation.reporting.plots import plot_confusion, plot_pr_curves
    dataset = load_dataset(data)
    validate_class_names(without, dataset.classes, "--without")
    if predictions is None:
        detector = Detector.from_options(DetectorOptions(model, mode, device, finder, roles), 1)
        data_split = Split.from_dataset(dataset, split, [detector.card])
    else:
        data_split = Split.from_dataset(dataset, split)
        model_predictions = ModelPredictions.from_coco_results(data_split, Path(predictions), roles)
    if out is not None:
        prepare_dataset_output(Path(out), "evaluate", [dataset])
    if predictions is None:
        model_predictions = ModelPredictions.from_detector(data_split, detector)
    bootstrap_weights = sample_bootstrap_weights(data_split.samples)
    evaluator = Evaluator(data_split, model_predictions, without, bootstrap_weights)
    evaluation = evaluator.compute_evaluation()
    has_detections = any(map(len, model_predictions.detections))
    if predictions is not None and has_detections and evaluation.map50 == 0:
        logger.warning(
            "%s: no detection matches a ground-truth box: "
            "check image_id and category_id, and that bbox is in pixels",
            predictions,
        )
    if ultralytics_ap:
        evaluation.ultralytics_8_3 = evaluator.compute_ultralytics_ap()
    evaluation.sources = evaluate_sources(data_split, model_predictions, without)
    evaluation.weather = evaluate_weather_tags(data_split, model_predictions, without)
    if weather:
        evaluation.weather = [
            *evaluate_synthetic_weather(data_split, model_predictions, detector, without),
            *(row for row in evaluation.weather if row.weather != "clear"),
        ]
    if out is not None:
        _write_error_analysis(Path(out), evaluator, evaluation)
        _write_outputs(Path(out), evaluator, evaluation, predictions)
        plot_pr_curves(Path(out, "pr-curves.png"), {evaluation.model: evaluator})
        plot_confusion(Path(out, "confusion.png"), {evaluation.model: evaluator})
    return evaluation


def _write_error_analysis(
    output_directory: Path, evaluator: Evaluator, evaluation: Evaluation
) -> None:
    """Set the error fields of `evaluation`, and write the gallery and the lists."""
    from insulens.evaluation.errors.analysis import analyze_errors
    from insulens.evaluation.errors.gallery import write_error_list, write_gallery

    analysis, root = analyze_errors(evaluator), evaluator.split.dataset.root
    label_errors = [error for error in analysis.errors if error.label_issue]
    evaluation.errors, evaluation.probable_label_errors = analysis.metrics, len(label_errors)
    write_error_list(output_directory / "errors.csv", analysis.errors, root)
    write_error_list(output_directory / "label-errors.csv", label_errors, root)
    gallery_path = output_directory / "errors.html"
    write_gallery(gallery_path, analysis.errors, evaluation, root)
    logger.info(
        "Wrote %s: %d errors, of which %d are probably label errors",
        gallery_path,
        len(analysis.errors),
        len(label_errors),
    )


def _write_outputs(
    output_directory: Path,
    evaluator: Evaluator,
    evaluation: Evaluation,
    input_path: Path | str | None,
) -> None:
    """Write the metrics and the predictions, but never overwrite the results at `input_path`."""
    write_json(output_directory / "evaluation.json", evaluation)
    write_atomically(output_directory / "evaluation.md", format_evaluation(evaluation))
    if evaluation.weather:
        build_weather_table(evaluation).write_csv(output_directory / "weather.csv")
    else:
        (output_directory / "weather.csv").unlink(missing_ok=True)
    results_path = output_directory / "predictions.json"
    if not (input_path and results_path.exists() and results_path.samefile(input_path)):
        write_coco_results(results_path, evaluator.split, evaluator.predictions.detections)
