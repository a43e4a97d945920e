"""Build the bundled model from finished training runs on the benchmark dataset.

    python scripts/bundle.py DATA RUN... [--refiner RUN] [--healthy DIR] [--out DIR]

Each RUN must be fine-tuned from the previous one. The weights are averaged and rounded to float16
before calibration, so both bundled files describe the same network. The `test` split is evaluated
last and affects only the reported metrics.
"""

import argparse
import logging
from pathlib import Path

import msgspec
import numpy as np

from insulens.config.presets import PRESETS
from insulens.core.model_card import BUNDLED_MODEL_DIRECTORY
from insulens.data.io.loader import load_dataset
from insulens.data.sample import Sample
from insulens.data.splitting.stratified import ensure_validation_split
from insulens.evaluation.metrics.scores import compute_metrics
from insulens.evaluation.predictions import predict_samples
from insulens.export.refiner import serialize_refiner
from insulens.export.to_onnx import write_onnx
from insulens.media.discovery import find_inputs
from insulens.media.photos import read_photo_size
from insulens.nn.weights import load_model, read_card, save_model
from insulens.runtime.detector import Detector
from insulens.training.calibration import (
    ONNX_FILENAME,
    WEIGHTS_FILENAME,
    CalibrationData,
    write_model_files,
)

CARD_METADATA = {
    "name": "insulens-4",
    "data": (
        "959 photos labelled by their publishers: Insulator-Defect Detection (Zheng, Wu, Zhang, "
        "Wang and Xu, Sensors 2022, 22, 8801), CPLID (Tao, Zhang, Wang, Liu, Zhang and Xu, IEEE "
        "Trans. SMC: Systems 2018) and github.com/ybx121/insulator-defect-detection, in which some "
        "strings are model-labelled. 712 model-labelled photos from VPMBGI and MPID "
        "(github.com/phd-benel). Also synthetic scenes and simulated weather. The backbone was "
        "pretrained on ImageNet."
    ),
    "terms": (
        "Insulator-Defect Detection is stated to be CC BY 4.0; its authors gathered the photos "
        "from the web and from other public sets. VPMBGI is CC BY 4.0, and MPID is reported to be. "
        "CPLID states no license and asks to be cited. ybx121/insulator-defect-detection states no "
        "license. The backbone's weights (timm) are Apache-2.0."
    ),
    "limitations": "Pin insulators, tie wires, pollution, thermal images and real bad weather.",
}


def load_healthy_samples(directory: Path) -> list[Sample]:
    """Return a sample without boxes for each photo in `directory`."""
    columns = np.zeros((0, 4)), np.zeros(0, str), np.zeros(0, bool), np.zeros(0, bool)
    paths = (item.path for item in find_inputs([directory]))
    return [Sample(path, *read_photo_size(path), *columns) for path in paths]


def bundle_model(
    data: Path, runs: list[Path], refiner: Path | None, healthy: Path | None, directory: Path
) -> None:
    """Write the average of `runs` to `directory`, with cards calibrated on `data`."""
    weights_path, onnx_path = directory / WEIGHTS_FILENAME, directory / ONNX_FILENAME
    dataset = ensure_validation_split(load_dataset(data))
    states = [load_model(run)[0].state_dict() for run in runs]
    network, card = load_model(runs[-1])
    network.load_state_dict({key: sum(x[key] for x in states) / len(states) for key in states[0]})
    card = msgspec.structs.replace(
        card,
        sizes=PRESETS["default"].augmentation.inference_sizes,
        dataset_fingerprint=dataset.compute_fingerprint(),
        thresholds={},
        score_calibration={},
        ood_reference=None,
        **CARD_METADATA,
    )
    directory.mkdir(parents=True, exist_ok=True)
    save_model(network, card, weights_path, half=True)
    network, _ = load_model(weights_path)
    refiner_bytes = serialize_refiner(load_model(refiner)[0]) if refiner else b""
    calibration_data = CalibrationData(
        dataset.get_split("train"),
        dataset.get_split("val"),
        load_healthy_samples(healthy) if healthy else (),
        outlier_types=["pin"],
    )
    card = write_model_files(network, card, calibration_data, directory, refiner_bytes)
    save_model(network, read_card(weights_path), weights_path, half=True)

    test_samples = dataset.get_split("test")
    predictions = predict_samples(Detector.load(onnx_path), test_samples)
    test_metrics = msgspec.to_builtins(compute_metrics(test_samples, predictions, card.classes))
    card = msgspec.structs.replace(card, scores=card.scores | {"test": test_metrics})
    write_onnx(network, card, onnx_path, refiner_bytes=refiner_bytes)


if __name__ == "__main__":
    logging.basicConfig(format="%(message)s")
    logging.getLogger("insulens").setLevel(logging.INFO)
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("runs", type=Path, nargs="+", metavar="RUN")
    parser.add_argument("--refiner", type=Path, help="a run of the `large` preset")
    parser.add_argument("--healthy", type=Path, help="healthy photos, for the thresholds")
    parser.add_argument("--out", type=Path, dest="directory", default=BUNDLED_MODEL_DIRECTORY)
    bundle_model(**vars(parser.parse_args()))
