import shutil

import numpy as np
import pytest

from insulens.inspection.pipeline import inspect
from insulens.inspection.review.session import ReviewSession
from tests.media.factories import build_exif, build_gps_tags, encode_image, write_video
from tests.server import factories, fakes


@pytest.fixture(scope="session")
def inspection_directory(tmp_path_factory):
    """An inspection with three findings at a tower whose name is HTML, and one in a video."""
    root = tmp_path_factory.mktemp("flight")
    (card := root / "card").mkdir()
    gps_tags = build_gps_tags(47.1, 8.5)
    two_defects = fakes.render_scene(1, breakage=fakes.BREAKAGE_BOX, flashover=fakes.FLASHOVER_BOX)
    rotated = np.rot90(fakes.render_scene(2, breakage=fakes.BREAKAGE_BOX)).copy()
    (card / "1 <b>.jpg").write_bytes(encode_image(two_defects, exif=build_exif(gps=gps_tags)))
    (card / "2.jpg").write_bytes(encode_image(rotated, exif=build_exif(6, gps_tags)))
    (card / "3.tif").write_bytes(encode_image(fakes.render_scene(3), "TIFF"))
    (card / "4.jpg").touch()
    write_video(
        card / "5.mp4", [fakes.render_scene(5, flashover=fakes.FLASHOVER_BOX)] * 2, frame_rate=2
    )
    (root / "towers.csv").write_text("tower,latitude,longitude\n<i>T-1</i>,47.1001,8.5")
    inspect(card, root / "out", towers=root / "towers.csv", model=fakes.build_detector())
    return root / "out"


@pytest.fixture
def session(inspection_directory, tmp_path):
    with ReviewSession(shutil.copytree(inspection_directory, tmp_path / "out")) as session:
        yield session


@pytest.fixture
def url(session):
    with fakes.serve_review(session) as base_url:
        yield base_url


@pytest.fixture(scope="module")
def browser():
    from tests.server.browser import launch_browser

    with launch_browser() as browser:
        yield browser


@pytest.fixture
def register_path(tmp_path):
    return factories.write_register(tmp_path / "register.csv")
