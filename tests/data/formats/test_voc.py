from dataclasses import replace
from xml.etree import ElementTree

import pytest
from PIL import Image

from insulens.data.io.loader import parse_dataset
from insulens.data.io.writer import write_dataset
from tests.data.factories import (
    create_texture,
    get_boxes,
    get_diagnostics,
    get_stems,
    parse_files,
    write_files,
)
from tests.evaluation.factories import build_sample


def format_object(name="chip", box=(11, 21, 50, 60), extra_xml=""):
    corners = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>".format(*box)
    return f"<object><name>{name}</name>{extra_xml}<bndbox>{corners}</bndbox></object>\n"


def format_xml(*items, size=(200, 100)):
    size_xml = "<size><width>{}</width><height>{}</height></size>".format(*size) if size else ""
    return f"<annotation><filename>wrong.png</filename>{size_xml}\n{''.join(items)}</annotation>"


@pytest.mark.parametrize(
    ("text", "box"),
    [
        (format_xml(format_object()), (10, 20, 50, 60)),
        ("\ufeff" + format_xml(format_object(" chip\r\n"), size=None), (10, 20, 50, 60)),
        (format_xml(format_object()).encode("utf-16"), (10, 20, 50, 60)),
        (format_xml(format_object(box=(0, 0, 200, 100)), size=(0, 0)), (0, 0, 200, 100)),
        (format_xml(format_object(box=(1.5, 1, 50.25, 1)), size=("", "")), (0.5, 0, 50.25, 1)),
        (
            format_xml(format_object(extra_xml="<part><name>x</name><bndbox/></part>")),
            (10, 20, 50, 60),
        ),
    ],
)
def test_coordinates_are_one_based(tmp_path, text, box):
    parsed = parse_files(tmp_path, {"JPEGImages/a.jpg": None, "Annotations/a.xml": text})
    assert get_boxes(parsed) == {"JPEGImages/a.jpg": [("chip", box)]}
    assert get_diagnostics(parsed) == []


def test_files_for_one_photo_are_merged(tmp_path):
    files = {
        "images/a.jpg": None,
        "labels/x/a.xml": format_xml(format_object(), format_object("Chip", (1, 1, 9, 9))),
    }
    files["labels/y/a.xml"] = format_xml(
        format_object("string", extra_xml="<difficult>1</difficult>")
    )
    parsed = parse_files(tmp_path, files)
    (sample,) = parsed.splits["train"]
    assert parsed.classes == ("chip", "string")
    assert sample.labels.tolist() == ["chip", "chip", "string"]
    assert sample.difficult.tolist() == [False, False, True]


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("", 1),
        (format_xml(format_object())[:-20], 2),
        (format_xml(format_object(), format_object(box=(1, "", 5, 5))), 3),
        (format_xml(format_object(box=(1, "nan", 5, 5))), 2),
        (format_xml(format_object(box=(50, 1, 5, 5))), 2),
        (format_xml(format_object(box=(0.1, 0.1, 0.5, 0.5))), 2),
        (format_xml(format_object("")), 2),
        (format_xml("<object><name>chip</name></object>"), 2),
        ("<doc><outputs/></doc>", 1),
        ('<!DOCTYPE a [<!ENTITY e "chip">]>' + format_xml(format_object("&e;")), 1),
        ('<!DOCTYPE a [<!ENTITY e SYSTEM "good.xml">]>' + format_xml(format_object("&e;")), 1),
    ],
)
def test_one_invalid_file_excludes_photo(tmp_path, text, line):
    parsed = parse_files(
        tmp_path, {"a.jpg": None, "x/a.xml": text, "y/a.xml": format_xml(format_object("string"))}
    )
    assert get_diagnostics(parsed) == [("error", "a.xml", line)]
    assert parsed.splits == {}


def test_declared_size_mismatch_is_scaled_or_reported(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    for name in "upright", "unrotated":
        Image.fromarray(create_texture(0)).save(tmp_path / f"{name}.jpg", exif=exif)
    files = {
        "upright.xml": format_xml(format_object(), size=(100, 200)),
        "unrotated.xml": format_xml(format_object()),
    }
    files |= {"shrunk.jpg": None, "shrunk.xml": format_xml(format_object(), size=(400, 200))}
    files |= {"other.jpg": None, "other.xml": format_xml(format_object(), size=(300, 300))}
    parsed = parse_files(tmp_path, files)
    assert get_boxes(parsed) == {
        "shrunk.jpg": [("chip", (5, 10, 25, 30))],
        "upright.jpg": [("chip", (10, 20, 50, 60))],
    }
    assert [kind for kind, *_ in get_diagnostics(parsed)] == ["omitted", "repaired", "omitted"]
    assert "EXIF" in parsed.diagnostics[-1].message


@pytest.mark.parametrize(
    "lists",
    [
        {"ImageSets/Main/train.txt": "a 1.5\r\n", "ImageSets/Main/val.txt": "test\n\n"},
        {"ImageSets/Main/trainval.txt": "a 1.5\ntest", "ImageSets/Main/val.txt": "test"},
        {
            "train.txt": "/home/my set/JPEGImages/a 1.5.jpg /home/my set/Annotations/a 1.5.xml",
            "val.txt": "D:\\set\\JPEGImages\\test.jpg\tD:\\set\\Annotations\\test.xml",
        },
    ],
)
def test_list_files_define_splits(tmp_path, lists):
    for stem in "a 1.5", "test", "unlisted":
        write_files(
            tmp_path,
            {
                f"JPEGImages/{stem}.jpg": None,
                f"Annotations/{stem}.xml": format_xml(format_object()),
            },
        )
    parsed = parse_dataset(
        write_files(tmp_path, {**lists, "ImageSets/Main/chip_train.txt": "test -1"})
    )
    assert get_stems(parsed) == {"train": ["a 1.5"], "val": ["test"]}
    assert get_diagnostics(parsed) == [("omitted", "unlisted.jpg", None)]


@pytest.mark.parametrize(
    "extra_xml",
    [
        "<attributes><attribute><name>rotation</name><value>90.0</value></attribute></attributes>",
        "<robndbox><cx>50</cx><cy>50</cy><w>80</w><h>20</h><angle>1.5707963</angle></robndbox>",
    ],
)
def test_rotated_box_converts_to_bounding_box(tmp_path, extra_xml):
    text = format_xml(format_object(box=(11, 41, 90, 60), extra_xml=extra_xml))
    parsed = parse_files(tmp_path, {"a.jpg": None, "a.xml": text})
    assert get_boxes(parsed) == {"a.jpg": [("chip", (40, 10, 60, 90))]}


def test_writer_uses_integers_and_edited_box_overrides_subpixel_box(tmp_path):
    boxes = [[10.4, 20.6, 50.2, 60.7], [199.7, 0.1, 200, 0.3]]
    sample = replace(build_sample(boxes, ["chip"] * 2), width=200, height=100)
    write_dataset(tmp_path, ["chip"], [("train", sample, create_texture(0))], "voc")
    path = tmp_path / "Annotations/photo.xml"
    corners = [[int(item.text) for item in box] for box in ElementTree.parse(path).iter("bndbox")]
    assert corners == [[11, 22, 50, 61], [200, 1, 200, 1]]
    path.write_text(path.read_text().replace("<xmax>50<", "<xmax>70<"))
    assert parse_dataset(tmp_path).splits["train"][0].boxes.tolist() == [[10, 21, 70, 61], boxes[1]]
