import pytest

from tests.data.factories import get_boxes, get_diagnostics, parse_files


def build_labelme_file(kind="rectangle", points=((50, 20), (10, 60)), path="a.jpg"):
    shape = {"label": "chip", "shape_type": kind, "points": points, "group_id": None}
    return {"shapes": [shape], "imagePath": path, "imageWidth": 200, "imageHeight": 100}


@pytest.mark.parametrize(
    "content",
    [
        build_labelme_file(),
        build_labelme_file("polygon", [(10, 30), (50, 20), (20, 60)]),
        build_labelme_file("circle", [(30, 40), (42, 56)]),
    ],
)
def test_shapes_convert_to_bounding_boxes(tmp_path, content):
    parsed = parse_files(tmp_path, {"a.jpg": None, "a.json": content})
    assert get_boxes(parsed) == {"a.jpg": [("chip", (10, 20, 50, 60))]}


@pytest.mark.parametrize("name", ["a", "renamed"])
def test_image_path_accepts_backslashes(tmp_path, name):
    files = {
        "x/a.jpg": None,
        "y/a.jpg": None,
        f"json/{name}.json": build_labelme_file(path="..\\y\\a.jpg"),
    }
    assert list(get_boxes(parse_files(tmp_path, files))) == ["y/a.jpg"]


@pytest.mark.parametrize(
    "content", ["", "[]", {"imagePath": "a.jpg"}, build_labelme_file(points=[])]
)
def test_invalid_file_is_error(tmp_path, content):
    parsed = parse_files(tmp_path, {"a.jpg": None, "a.json": content})
    assert [kind for kind, *_ in get_diagnostics(parsed)] == ["error"]
    assert parsed.splits == {}


def test_groups_merge_and_special_labels_are_not_classes(tmp_path):
    rows = [
        ("insulator", 0, "polygon", [(10, 10), (60, 10), (60, 30)]),
        ("insulator", 0, "rectangle", [(80, 20), (140, 40)]),
        ("insulator", 1, "rectangle", [(10, 50), (60, 90)]),
        ("chip", 0, "rectangle", [(20, 10), (30, 20)]),
        ("__ignore__", None, "rectangle", [(150, 0), (200, 50)]),
        ("_background_", None, "rectangle", [(0, 0), (9, 9)]),
        ("conductor", None, "line", [(0, 10), (199, 80)]),
    ]
    keys = "label", "group_id", "shape_type", "points"
    content = {"shapes": [dict(zip(keys, row, strict=True)) for row in rows]}
    parsed = parse_files(tmp_path, {"a.jpg": None, "a.json": content})
    assert parsed.classes == ("chip", "insulator")
    assert get_boxes(parsed)["a.jpg"] == [
        ("insulator", (10, 10, 140, 40)),
        ("insulator", (10, 50, 60, 90)),
        ("chip", (20, 10, 30, 20)),
        ("__ignore__", (150, 0, 200, 50)),
    ]
    assert parsed.splits["train"][0].crowd.tolist() == [False, False, False, True]
    assert get_diagnostics(parsed) == [("omitted", "a.json", None)]


def test_photo_with_only_lines_is_not_healthy(tmp_path):
    parsed = parse_files(tmp_path, {"a.jpg": None, "a.json": build_labelme_file("linestrip")})
    assert parsed.splits == {}
