"""The peers' jobs, through their public interfaces and with random weights only."""

import math
import shutil
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from importlib.metadata import version
from pathlib import Path
from typing import Any
from unittest import mock

import cv2
import numpy as np
import openvino
import torch
import yaml
from ultralytics import RTDETR, YOLO

from peer_workers.process import (
    CPU_COUNT,
    Results,
    measure_rounds,
    measure_training_steps,
    serve_jobs,
)


def build_random_model(name: str, classes: int, photos: list[str], size: list[int]) -> Any:
    """Build a model with realistic activation magnitudes, so that its boxes and scores vary.

    With the default initialization, the activations vanish within a few layers.
    """
    model_class = RTDETR if name.startswith("rtdetr") else YOLO
    spec = Path(f"{name}.yaml").resolve()
    spec.unlink(missing_ok=True)
    spec.write_text(yaml.safe_dump(model_class(spec.name).model.yaml | {"nc": classes}))
    torch.manual_seed(0)
    model = model_class(str(spec))
    model.model.eval()
    for layer in model.model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.train().momentum = 1
            # A gain below 1 keeps a deep random network from amplifying rounding errors.
            torch.nn.init.constant_(layer.weight, 0.3)
    images = [cv2.imread(photo) for photo in photos]
    with torch.no_grad():
        blob = cv2.dnn.blobFromImages(images, 1 / 255, size[::-1], swapRB=True)
        model.model(torch.from_numpy(blob))
    model.model.eval()
    return model


def export_model(model: Any, target: str, **settings: Any) -> Path:
    return Path(shutil.move(model.export(device="cpu", **settings), target)).resolve()


def export_yolo26n(photos: list[str], classes: int, format: str, size: list[int]) -> Results:
    model = build_random_model("yolo26n", classes, photos, size)
    suffix = ".onnx" if format == "onnx" else "_openvino_model"
    path = export_model(model, f"{size[0]}x{size[1]}{suffix}", format=format, imgsz=size)
    versions = {name: version(name) for name in ("ultralytics", "sahi", "openvino", "torch")}
    yield {"path": path, "versions": versions}


def measure_whole(model: str, size: list[int], source: str, fp32: bool, stride: int = 1) -> Results:
    """`source` is a directory of photos, or a video that is sampled every `stride` frames."""
    with _set_precision(fp32):
        peer = YOLO(model, task="detect")
        peer.predict(np.zeros((*size, 3), np.uint8), imgsz=size, device="cpu")
    _use_all_cpus()
    settings = {"imgsz": size, "device": "cpu", "stream": True, "vid_stride": stride}
    return measure_rounds(lambda: sum(1 for _ in peer.predict(source, **settings)))


def measure_sliced(model: str, source: str, fp32: bool) -> Results:
    from sahi import AutoDetectionModel
    from sahi.predict import get_sliced_prediction

    with _set_precision(fp32):
        peer = AutoDetectionModel.from_pretrained(
            "ultralytics", model_path=model, confidence_threshold=0.25, device="cpu", image_size=640
        )
        peer.perform_inference(np.zeros((640, 640, 3), np.uint8))
    _use_all_cpus()
    photos = sorted(map(str, Path(source).iterdir()))
    return measure_rounds(
        lambda: len([get_sliced_prediction(x, peer, 640, 640, verbose=0) for x in photos])
    )


def measure_training(data: str, size: int, batch: int, steps: int) -> Results:
    def run_training(record_step: Callable[..., None]) -> None:
        model = YOLO("yolo11n.yaml")
        model.add_callback("on_train_start", lambda _: _use_all_cpus())
        model.add_callback("on_train_batch_start", record_step)
        disabled_options = dict.fromkeys(
            ("pretrained", "amp", "val", "plots", "save", "deterministic"), False
        )
        settings = {"imgsz": size, "batch": batch, "optimizer": "SGD", "cache": "ram"}
        model.train(
            data=data, project=Path("runs").resolve(), device="cpu", **settings, **disabled_options
        )

    return measure_training_steps(run_training, steps, batch)


def predict_boxes(
    exports: list[tuple[str, dict[str, Any]]], photos: list[str], size: list[int]
) -> Results:
    """For each name and settings in `exports`, yield a two-class export and the peer's boxes."""
    for name, settings in exports:
        model = build_random_model(name, 2, photos, size)
        model.model.apply(_initialize_head)
        path = export_model(model, "checked.onnx", format="onnx", imgsz=size, **settings)
        peer, batch = type(model)(str(path)), settings.get("batch", 1)
        # The top 300 boxes may all be in the padding, which insulens drops before its limit.
        options = {"imgsz": size, "conf": 0.001, "max_det": 3000, "device": "cpu"}
        results = [peer([photo] * batch, **options)[0] for photo in photos]
        yield {"path": path, "boxes": [result.boxes.data.tolist() for result in results]}


def _initialize_head(layer: torch.nn.Module) -> None:
    if not isinstance(layer, torch.nn.Conv2d | torch.nn.Linear) or layer.bias is None:
        return
    if len(layer.bias) == 2:  # The last layer of a class branch: widen the score range.
        torch.nn.init.normal_(layer.weight, std=4 / math.sqrt(layer.weight[0].numel()))
        torch.nn.init.constant_(layer.bias, -1.5)
    if len(layer.bias) == 4 * 16:  # The last layer of a box branch: favor short distances.
        layer.bias.data = -0.6 * torch.arange(16.0).repeat(4)
    if layer.weight.ndim == 4 and len(layer.bias) == 4:  # YOLO26's, which has no DFL.
        torch.nn.init.constant_(layer.bias, 1.5)


def _set_precision(fp32: bool) -> AbstractContextManager[object]:
    """By default, OpenVINO runs an FP32 model in 16 bits on a CPU that supports it."""
    compile_model = openvino.Core.compile_model

    def compile_in_fp32(core: Any, model: Any, device_name: Any = None, config: Any = None) -> Any:
        hint = {"INFERENCE_PRECISION_HINT": "f32"}
        return compile_model(core, model, device_name, (config or {}) | hint)

    return (
        mock.patch.object(openvino.Core, "compile_model", compile_in_fp32)
        if fp32
        else nullcontext()
    )


def _use_all_cpus() -> None:
    torch.set_num_threads(CPU_COUNT)
    cv2.setNumThreads(CPU_COUNT)


if __name__ == "__main__":
    serve_jobs(export_yolo26n, measure_whole, measure_sliced, measure_training, predict_boxes)
