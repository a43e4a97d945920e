"""The Python examples and import paths of the current user docs and of the released ones."""

import pkgutil
import re
import shutil
from contextlib import chdir
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

import insulens
from insulens.core.levels import levelled
from insulens.data.scenes import draw_scene, write_scenes
from insulens.data.weather import apply_weather

ROOT = Path(__file__).parents[2]
PAGES = [
    *sorted(Path(__file__).parent.glob("docs-*.md")),
    ROOT / "README.md",
    *sorted((ROOT / "docs").glob("*.md")),
]
FAST_TRAINING_SETTINGS = {"size": 64, "batch": 4, "pretrained": False, "drawn": 0}


def find_in_pages(pattern):
    """Return one pytest parameter for each distinct match of `pattern` in `PAGES`."""
    locations = {}
    for page in PAGES:
        text = page.read_text("utf-8")
        for match in re.finditer(pattern, text, re.DOTALL):
            line_number = text.count("\n", 0, match.start()) + 1
            locations.setdefault(match[1], f"{page.name}:{line_number}")
    assert locations
    return [pytest.param(code, id=location) for code, location in locations.items()]


@pytest.fixture(scope="module", autouse=True)
def example_inputs(tmp_path_factory):
    """Change to a directory with the files that the examples name."""
    with chdir(tmp_path_factory.mktemp("examples")):
        shutil.unpack_archive(Path(__file__).with_name("release-0.4.0.zip"))
        Path("data").rename("DATA")
        shutil.copy("flight/3.jpg", "DJI_0033.JPG")
        shutil.copy("flight/4.jpg", "DJI_0034.JPG")
        onnx.save(onnx.helper.make_model(onnx.helper.make_graph([], "g", [], [])), "yolov7.onnx")
        yield


@pytest.fixture
def shorten_training(monkeypatch):
    train = insulens.train

    def train_one_step(*arguments, settings=None, **options):
        options |= {"epochs": None, "minutes": 0.001}
        return train(*arguments, settings=FAST_TRAINING_SETTINGS | (settings or {}), **options)

    monkeypatch.setattr(insulens, "train", train_one_step)


@pytest.mark.usefixtures("shorten_training")
@pytest.mark.parametrize("code", find_in_pages(r"```python\n(.*?)```"))
def test_example_runs(code):
    exec(code, {"insulens": insulens})


@pytest.mark.parametrize("import_path", find_in_pages(r"`(insulens(?:\.\w+)+)"))
def test_import_path_resolves(import_path):
    assert pkgutil.resolve_name(import_path)


# The remaining tests cover the calls that the docs of 0.4.0 describe in prose.


def test_detector_accepts_paths_and_arrays():
    detector = insulens.Detector.load("model/model.onnx", mode="tiles", device="cpu")
    detections = detector("DJI_0033.JPG", min_score=0.005)
    assert isinstance(detections, insulens.Detections)
    assert detections.boxes.shape == (len(detections.labels), 4)
    assert detections[:2].scores.tolist() == detections[[0, 1]].scores.tolist()
    assert detector(np.array(Image.open("DJI_0033.JPG")), min_score=0.005).scores.size
    with pytest.raises(insulens.InsulensError):
        detector("towers.csv")


@pytest.mark.parametrize("is_detector_loaded", [False, True])
def test_inspect_accepts_documented_options(tmp_path, is_detector_loaded):
    detector_options = {
        "model": "model",
        "mode": "zoom",
        "device": "cpu",
        "finder": "model",
        "roles": {"flashover": "healthy"},
    }
    if is_detector_loaded:
        detector_options = {"model": insulens.Detector.load("model")}
    result = insulens.inspect(
        inputs="flight",
        out=tmp_path / "report",
        towers="towers.csv",
        max_distance=50,
        severities="inspection/severities.csv",
        ray=None,
        **detector_options,
    )
    counts = [len(x) for x in (result.photos, result.findings, result.sites, result.unreadable)]
    assert counts == [5, 0, 4, 0]


def test_evaluate_returns_json_fields():
    evaluation = insulens.evaluate(data="DATA", model="model", split="val")
    assert 0 <= evaluation.map50_95 <= evaluation.map50 <= 1
    assert "insulator" in evaluation.classes
    for name in ("precision", "recall", "map50_interval", "defects", "sizes", "reported"):
        assert hasattr(evaluation, name)


def test_image_functions_accept_documented_arguments():
    rng = np.random.default_rng(0)
    background = np.full((576, 768, 3), 90, np.uint8)
    image = draw_scene(rng, background=background).image
    foggy_image = apply_weather(image, "fog", rng, strength=0.5)
    assert foggy_image.mean() > image.mean()
    assert levelled(foggy_image).shape == image.shape == background.shape


@pytest.mark.parametrize("style", ["flight", "easy", "pins", "pins_and_strings"])
def test_write_scenes_accepts_documented_styles(tmp_path, style):
    write_scenes(tmp_path / "scenes", {"train": 2}, size=(160, 120), style=style)
    assert len(list(tmp_path.glob("scenes/images/train/*"))) == 2
