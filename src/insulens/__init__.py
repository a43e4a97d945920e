"""Find insulator defects in drone photos of power lines."""

import importlib
import os
from typing import TYPE_CHECKING, Any

# Grid imagery is sensitive: disable telemetry. The libraries read these variables at import time.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
os.environ["RAY_USAGE_STATS_ENABLED"] = "0"

__version__ = "0.5.0"
__all__ = ["Detections", "Detector", "InsulensError", "evaluate", "inspect", "train"]

if TYPE_CHECKING:
    from insulens.core.detections import Detections
    from insulens.evaluation.evaluate import evaluate
    from insulens.inspection.pipeline import inspect
    from insulens.runtime.detector import Detector
    from insulens.system.errors import InsulensError
    from insulens.training.train import train

_EXPORT_MODULES = {
    "Detections": "core.detections",
    "Detector": "runtime.detector",
    "InsulensError": "system.errors",
    "evaluate": "evaluation.evaluate",
    "inspect": "inspection.pipeline",
    "train": "training.train",
}


def __getattr__(name: str) -> Any:
    # Lazy imports keep `--help` fast and let the base install work without torch.
    if name not in _EXPORT_MODULES:
        raise AttributeError(f"module 'insulens' has no attribute {name!r}")
    from insulens.system.errors import translate_import_errors

    with translate_import_errors():
        return getattr(importlib.import_module(f"insulens.{_EXPORT_MODULES[name]}"), name)
