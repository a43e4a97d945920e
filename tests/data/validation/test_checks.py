import json
import struct
import zlib

import pytest

from insulens.data.io.loader import load_dataset
from tests.data.factories import ROW, create_texture, get_stems, write_files, write_yolo_dataset
from tests.evaluation.fakes import run_command


def run_data_command(*arguments):
    return run_command("data", *arguments)


def read_tree(root):
    return {path: path.is_file() and path.read_bytes() for path in root.rglob("*")}


def build_png_header(width, height):
    chunk = b"IHDR" + struct.pack(">2I5B", width, height, 8, 2, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n\0\0\0\r" + chunk + zlib.crc32(chunk).to_bytes(4) + b"\0\0\0\0IDAT"


@pytest.fixture
def invalid_dataset(tmp_path):
    photos = {"train/a": (create_texture(50), ROW), "train/healthy": "", "train/cut": ROW}
    photos |= {"val/<i>duplicate": (create_texture(50)[::-1], ROW), "val/b": "1 0.99 0.5 0.2 0.4"}
    root = write_yolo_dataset(tmp_path / "set", photos, "[insulator, <script>]")
    truncated = (root / "images/train/cut.jpg").read_bytes()[:2000]
    return write_files(
        root, {"images/train/cut.jpg": truncated, "images/val/new.jpg": create_texture(99)}
    )


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_json_report_lists_counts_diagnostics_and_leaks(invalid_dataset):
    files = {
        "images/val/huge.png": build_png_header(20000, 20000),
        "labels/val/b.txt": ROW + "0 9 9 9 9",
    }
    result = run_data_command("check", write_files(invalid_dataset, files), "--json")
    report = json.loads(result.stdout)
    assert (result.exit_code, report["images"]) == (1, 7)
    assert report["boxes"] == {"insulator": 2, "<script>": 0}
    assert [(item["kind"], item["path"], item["line"]) for item in report["problems"]] == [
        ("error", "labels/val/b.txt", 2),
        ("unreadable", "images/train/cut.jpg", None),
        ("unreadable", "images/val/huge.png", None),
        ("unlabelled", "images/val/huge.png", None),
        ("unlabelled", "images/val/new.jpg", None),
    ]
    assert "megapixels" in report["problems"][2]["message"]
    paths = ["images/train/a.jpg", "images/val/<i>duplicate.jpg"]
    assert report["leaks"] == [{"paths": paths, "splits": ["train", "val"], "by": "pixels"}]
    assert [report["splits"]["train"][key] for key in ("empty", "unlabelled", "unusable")] == [
        1,
        0,
        1,
    ]


def test_html_report_escapes_text_and_keeps_dataset_unchanged(invalid_dataset, tmp_path):
    before = read_tree(invalid_dataset)
    assert (
        "labels/val/b.txt:1: the box is clipped"
        in run_data_command("check", invalid_dataset, "--out", tmp_path / "p").stdout
    )
    page = (tmp_path / "p/check.html").read_text("utf-8")
    assert "&lt;script&gt;" in page and "<script" not in page and "<i>" not in page
    assert (page.count("<svg"), page.count("<circle"), page.count("<img")) == (3, 3, 6)
    for command in "check", "split", "convert":
        assert (
            "overlaps"
            in run_data_command(command, invalid_dataset, "--out", invalid_dataset / "new").stderr
        )
    assert read_tree(invalid_dataset) == before


def test_separated_group_is_reported(tmp_path):
    write_yolo_dataset(tmp_path, {"train/a": ROW, "val/b": ROW})
    result = run_data_command("check", tmp_path, "--json")
    assert (result.exit_code, json.loads(result.stdout)["problems"]) == (0, [])
    write_files(tmp_path, {"groups.csv": "image,group\na.jpg,T1\nb.jpg,T1"})
    assert "group 'T1' is in train and val" in run_data_command("check", tmp_path).stdout


def test_split_command_removes_leaks(invalid_dataset, tmp_path):
    result = run_data_command(
        "split", invalid_dataset, "--out", tmp_path / "out", "--ratio", "2:1:1", "--format", "voc"
    )
    assert result.exit_code == 1 and "cut.jpg is excluded" in result.stderr
    report = json.loads(run_data_command("check", tmp_path / "out", "--json").stdout)
    assert (report["format"], report["images"], report["leaks"], report["problems"]) == (
        "VOC",
        4,
        [],
        [],
    )


def test_convert_command_renames_and_drops_classes(invalid_dataset, tmp_path):
    options = "--format", "coco", "--rename", "<script>=chip", "--drop", "insulator"
    assert (
        run_data_command("convert", invalid_dataset, "--out", tmp_path / "out", *options).exit_code
        == 1
    )
    dataset = load_dataset(tmp_path / "out")
    assert dataset.classes == ("chip",)
    assert get_stems(dataset) == {"train": ["a", "healthy"], "val": ["<i>duplicate", "b"]}
