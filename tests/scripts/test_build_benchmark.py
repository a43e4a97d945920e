import csv
import subprocess
from collections import Counter

import cv2
import numpy as np
import pytest
from PIL import Image

from insulens.data.io.loader import load_dataset
from insulens.media.photos import read_photo
from insulens.system.errors import InsulensError
from scripts import build_benchmark
from scripts.build_benchmark import REPOSITORIES, SOURCES_PATH
from tests.data.factories import write_files

SOURCES = """source,photo,group,split,original,circled,long_side
idd,01,g0,train,,,400
idd,02,g0,train,big.JPG,,400
uav,0049,g1,val,,,100
grid,drop_1,g2,test,drop_1.jpg,1,200
"""
BOX = np.array([0.1, 0.2, 0.4, 0.6])
FLIP_AXES = {"": (), "h": 1, "v": 0, "d": (0, 1)}


def render_photo(width, suffix=""):
    """Return a 2:1 gray photo that is white inside `BOX`, flipped as `suffix` denotes."""
    pixels = np.full((width // 2, width, 3), 90, np.uint8)
    x1, y1, x2, y2 = (BOX * ((width, width // 2) * 2)).round().astype(int)
    pixels[y1:y2, x1:x2] = 255
    return np.flip(pixels, FLIP_AXES[suffix]).copy()


def find_white_box(pixels):
    x, y, width, height = cv2.boundingRect((pixels.min(axis=2) > 170).astype(np.uint8))
    return [x, y, x + width, y + height]


def build_supervisely_file(size, *objects):
    return {
        "size": {"width": size[0], "height": size[1]},
        "objects": [
            {"classTitle": title, "points": {"exterior": [box[:2], box[2:]]}}
            for title, box in objects
        ],
    }


@pytest.fixture
def remote(tmp_path, monkeypatch):
    """Small Git repositories with the layouts of the real ones, under OWNER/NAME."""
    idd_files = {}
    for photo in "01", "02":
        for subset, suffix in ("train", ""), ("train", "h"), ("val", "d"):
            pixels = render_photo(200, suffix)
            objects = [("pollution-flashover", find_white_box(pixels))]
            objects += [("broken", [5, 5, 15, 15])] * (suffix == "h")
            idd_files[f"project/{subset}/img/{photo}{suffix}.jpg"] = pixels
            content = build_supervisely_file((200, 100), *objects)
            idd_files[f"project/{subset}/ann/{photo}{suffix}.jpg.json"] = content
    corners = "<xmin>20</xmin><ymin>20</ymin><xmax>80</xmax><ymax>60</ymax>"
    size = "<size><width>200</width><height>100</height></size>"
    circled = cv2.circle(render_photo(200), (150, 50), 30, (255, 0, 0), 3)
    files = {
        "idd": idd_files,
        "idd_large": {"project/test/img/01v.jpg": render_photo(800, "v")},
        "uav": {
            "Normal_Insulators/images/0049.jpg": render_photo(200),
            "Normal_Insulators/labels/0049.xml": f"<a>{size}<bndbox>{corners}</bndbox></a>",
        },
        "grid": {
            "Dataset/datasets/mydata/images/drop_1.jpg": circled,
            "Dataset/datasets/mydata/label/drop_1.txt": "3 0.25 0.4 0.3 0.4",
        },
    }
    for key, repository in REPOSITORIES.items():
        path = write_files(tmp_path / "remote" / repository.owner / repository.name, files[key])
        if key == "grid":
            exif = Image.Exif()
            exif[0x0112] = 6
            original_path = path / "Dataset/datasets/mydata/images/big.JPG"
            Image.fromarray(render_photo(800)).save(original_path, exif=exif)
        git = ["git", "-C", path, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        for arguments in ["init"], ["add", "."], ["commit", "-m", "Add"], ["rev-parse", "HEAD"]:
            output = subprocess.check_output([*git, *arguments], text=True)
        monkeypatch.setitem(REPOSITORIES, key, repository._replace(commit=output[:7]))
    monkeypatch.setattr(build_benchmark, "GIT_BASE_URL", str(tmp_path / "remote"))
    (tmp_path / "sources.csv").write_text(SOURCES)
    return tmp_path / "remote"


@pytest.mark.parametrize("has_clones", [False, True])
def test_rebuilt_boxes_match_pixels(remote, tmp_path, caplog, has_clones):
    clone_directory = tmp_path / "clones" if has_clones else None
    if has_clones:
        build_benchmark.clone_repositories(clone_directory)
        remote.rename(tmp_path / "unreachable")
    build_benchmark.build_benchmark(tmp_path / "out", clone_directory, tmp_path / "sources.csv")
    samples = list(load_dataset(tmp_path / "out").iter_samples())
    assert [
        (split, item.path.name, item.width, item.group, *item.labels) for split, item in samples
    ] == [
        ("train", "idd_01.jpg", 400, "g0", "flashover"),
        ("train", "idd_02.webp", 400, "g0", "flashover"),
        ("val", "uav_0049.jpg", 100, "g1", "insulator"),
        ("test", "grid_drop_1.webp", 200, "g2", "string_drop"),
    ]
    for _, sample in samples:
        pixels = read_photo(sample.path).pixels
        assert sample.boxes[0] == pytest.approx(find_white_box(pixels), abs=1)
        assert np.ptp(pixels, axis=2).max() < 40, "no red stroke remains"
    assert "may differ" not in caplog.text


def test_missing_clone_is_named(remote, tmp_path):
    with pytest.raises(InsulensError, match="train-dataset does not exist: clone"):
        build_benchmark.build_benchmark(tmp_path / "out", tmp_path / "none", SOURCES_PATH)


def test_consensus_reproduces_published_label(tmp_path):
    """The three published copies of idd 000000795, whose largest photo is flipped vertically."""
    boxes = {"": [271, 112, 345, 353], "d": [296, 7, 370, 246], "h": [296, 115, 364, 358]}
    copies = []
    for suffix, box in boxes.items():
        write_files(tmp_path, {"a.json": build_supervisely_file((640, 360), ("insulator", box))})
        copies.append(build_benchmark.read_supervisely_labels(tmp_path / "a.json", suffix))
    (box,) = build_benchmark.flip_boxes(build_benchmark.compute_consensus(copies).boxes, "v")
    actual = [*(box[:2] + box[2:]) / 2, *(box[2:] - box[:2])]
    assert actual == pytest.approx([0.481771, 0.349537, 0.1125, 0.669444], abs=1e-6)


def test_source_list_has_published_sizes_and_no_group_crosses_splits():
    rows = list(csv.DictReader(SOURCES_PATH.read_text().splitlines()))
    assert Counter(row["split"] for row in rows) == {"train": 959, "val": 126, "test": 212}
    assert len({(row["group"], row["split"]) for row in rows}) == len(
        {row["group"] for row in rows}
    )
