import numpy as np
from PIL import Image

from insulens import Detector
from insulens.core.drawing import get_class_color
from insulens.core.view import Frame
from insulens.experiments.figures.image_grids import build_detections_grid
from tests.evaluation.fakes import create_photo, run_command, write_fake_model


def test_detections_grid_has_row_per_model_and_column_per_weather(tmp_path):
    scores = {"good": 0.8, "blind": 0}
    detectors = {
        n: Detector.load(write_fake_model(tmp_path / f"{n}.onnx", s)) for n, s in scores.items()
    }
    good, blind = build_detections_grid(
        detectors, True, Frame.from_pixels(create_photo(0)[1]), "0.png"
    )
    assert [title for title, _ in blind] == [
        f"blind, {kind}" for kind in ("clear", "rain", "snow", "fog", "low_light")
    ]
    has_box = [
        (row[0][1] == get_class_color("Breakage")).all(axis=2).any() for row in (good, blind)
    ]
    assert has_box == [True, False]
    assert good[4][1].mean() < 0.6 * good[0][1].mean()


def test_figure_command_writes_grids_and_logs_unreadable_photo(tmp_path):
    photos, output_directory = tmp_path / "photos", tmp_path / "out"
    photos.mkdir()
    Image.fromarray(create_photo(0)[1][:48]).save(photos / "a.png")
    (photos / "bad.jpg").write_text("text")
    model = write_fake_model(tmp_path / "model.onnx")
    for figure, *options in (["weather"], ["detections", "--model", model, "--model", model]):
        code, text, stderr = run_command(
            "figure", figure, photos, "--out", output_directory, *options
        )
        assert (code, text, "bad.jpg" in stderr) == (
            1,
            f"{output_directory / f'a.png-{figure}.png'}\n",
            True,
        )
        assert np.asarray(Image.open(text.strip())).std() > 20


def test_figure_command_plots_losses_and_gain(tmp_path):
    (tmp_path / "run").mkdir()
    (tmp_path / "run/history.csv").write_text(
        "epoch,box_loss,class_loss,dfl_loss\n1,3,2,1\n2,2,1,1\n"
    )
    for arguments in (["losses", tmp_path / "run"], ["gain", "--delta", "2"]):
        code, text, _ = run_command("figure", *arguments, "--out", tmp_path / "out")
        assert (code, Image.open(text.strip()).width > 500) == (0, True)
    code, _, stderr = run_command("figure", "losses", tmp_path, "--out", tmp_path / "out")
    assert (code, "`insulens train`" in stderr) == (2, True)
