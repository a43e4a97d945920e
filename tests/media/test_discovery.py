import os
import zipfile

import pytest

from insulens.media.discovery import find_inputs
from insulens.media.photos import read_photo
from insulens.system.errors import InsulensError, UnreadableError
from insulens.system.filesystem import prepare_output_directory
from tests.media.factories import encode_image, make_image, write_video


def create_files(directory, *names):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).touch()


def list_names(*paths):
    return [input_file.name for input_file in find_inputs(paths)]


def test_find_inputs_lists_only_photos_and_videos(tmp_path):
    expected = ["a/DJI_1.JPG", "b/DJI_1.JPG", "b/DJI_2.MP4", "Опора [7] (2).jpeg"]
    create_files(tmp_path, *expected, "a/._DJI_1.JPG", ".DS_Store", "b/DJI_2.LRF", "b/DJI_2.SRT")
    create_files(tmp_path, ".Trashes/old.jpg", "notes.txt")
    prepare_output_directory(tmp_path / "out", "inspect")
    create_files(tmp_path, "out/crops/1.jpg")
    assert list_names(tmp_path) == expected
    assert [input_file.is_video for input_file in find_inputs([tmp_path])] == [
        False,
        False,
        True,
        False,
    ]
    assert list_names(tmp_path / "out") == ["crops/1.jpg"]


def test_find_inputs_lists_raw_photo_without_readable_duplicate(tmp_path):
    create_files(tmp_path, "1.DNG", "1.JPG", "2.DNG", "3.heic")
    assert list_names(tmp_path) == ["1.JPG", "2.DNG", "3.heic"]
    assert list_names(*tmp_path.iterdir()) == ["1.JPG", "2.DNG", "3.heic"]


@pytest.mark.parametrize("suffix", ["ts", "m2ts", "MPG", "wmv", "RW2", "jxl", "JPG.part", "7z"])
def test_find_inputs_lists_possible_media_by_suffix(tmp_path, suffix):
    create_files(tmp_path, f"a.{suffix}", "a.JPG.xmp", "a.txt", "a.MRK", "a.THM", "notes.tmp")
    assert list_names(tmp_path) == [f"a.{suffix}"]


def test_find_inputs_lists_media_by_content(tmp_path):
    for name, content in {
        "a.MPO": encode_image(),
        "b": encode_image(format="PNG"),
        "c.dat": write_video(tmp_path / "c.mp4", [make_image()]).read_bytes(),
        "d.bin": encode_image(format="GIF"),
        "e.rec": b"\x47".ljust(188, b"\0") * 4,
        "notes.txt": b"G" * 2000,
        "BMW.csv": b"BMW,tower,latitude,longitude",
    }.items():
        (tmp_path / name).write_bytes(content)
    for name, member in {"f.zip": "day1/DJI_1.JPG", "register.zip": "towers.shp"}.items():
        with zipfile.ZipFile(tmp_path / name, "w") as archive:
            archive.writestr(member, "")
    assert [(file.name, file.is_video) for file in find_inputs([tmp_path])] == [
        *[("a.MPO", False), ("b", False), ("c.dat", True), ("c.mp4", True)],
        *[("d.bin", False), ("e.rec", True), ("f.zip", False)],
    ]


def test_read_photo_never_returns_raw_thumbnail(tmp_path):
    (tmp_path / "a.NEF").write_bytes(encode_image(format="TIFF"))
    for source in (tmp_path / "a.NEF", encode_image(format="TIFF", tiffinfo={50706: b"\1\4\0\0"})):
        with pytest.raises(UnreadableError, match="a raw photo"):
            read_photo(source)


def test_find_inputs_names_are_unique_across_inputs(tmp_path):
    create_files(tmp_path, "mon/DCIM/1.jpg", "tue/DCIM/1.jpg")
    monday, tuesday = tmp_path / "mon/DCIM", tmp_path / "tue/DCIM"
    assert list_names(monday, tuesday) == ["mon/DCIM/1.jpg", "tue/DCIM/1.jpg"]
    assert list_names(monday / "1.jpg", tuesday / "1.jpg") == ["mon/DCIM/1.jpg", "tue/DCIM/1.jpg"]
    assert list_names(monday, monday / "1.jpg", monday / ".." / "DCIM") == ["1.jpg"]


def test_find_inputs_follows_links_once(tmp_path):
    create_files(tmp_path, "in/real/1.jpg", "elsewhere/2.jpg")
    for name, target in {"alias": "real", "real/loop": "..", "more": "../elsewhere"}.items():
        (tmp_path / "in" / name).symlink_to(target)
    (tmp_path / "in/self.jpg").symlink_to("self.jpg")
    os.mkfifo(tmp_path / "in/pipe.jpg")
    assert list_names(tmp_path / "in") == ["more/2.jpg", "real/1.jpg", "self.jpg"]


def test_find_inputs_lists_unlistable_directory(tmp_path, monkeypatch):
    create_files(tmp_path, "locked/1.jpg", "2.jpg")
    original_scandir = os.scandir

    def raise_permission_error(path):
        if path.name == "locked":
            raise PermissionError(13, "Permission denied", path)
        return original_scandir(path)

    monkeypatch.setattr(os, "scandir", raise_permission_error)
    assert list_names(tmp_path) == ["2.jpg", "locked"]


def test_find_inputs_escapes_non_utf8_name(tmp_path):
    create_files(tmp_path, os.fsdecode(b"caf\xe9.jpg"))
    assert list_names(tmp_path) == ["caf\\xe9.jpg"]


def test_find_inputs_without_media_raises(tmp_path):
    with pytest.raises(InsulensError, match="no photos or videos"):
        find_inputs([tmp_path])
    with pytest.raises(InsulensError, match="does not exist"):
        find_inputs([tmp_path / "typo"])
