"""Pascal VOC format: one XML file per photo, with 1-based, inclusive pixel coordinates."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from xml.etree.ElementTree import Element, ElementTree, SubElement, TreeBuilder, indent
from xml.parsers import expat

from insulens.core.boxes import Rect
from insulens.data.diagnostics import AnnotationError, Diagnostic
from insulens.data.formats.annotations import (
    Annotation,
    DatasetAnnotations,
    ImageAnnotations,
    LabelFileMatches,
    read_label_files,
    rotate_box,
    validate_corners,
)
from insulens.data.formats.file_index import FileIndex
from insulens.data.formats.list_files import read_class_list
from insulens.data.formats.text import normalize_name, read_bytes
from insulens.data.sample import Sample

_CORNER_TAGS = ("xmin", "ymin", "xmax", "ymax")
_SUBPIXEL_TAG = "subpixel"
"""An extension with the unrounded box, because many readers accept only integers in <bndbox>."""
_SUBPIXEL_EDGE_TAGS = ("left", "top", "right", "bottom")


def read_annotations(file_index: FileIndex, matches: LabelFileMatches) -> DatasetAnnotations:
    result = read_label_files(matches, _parse_objects)
    result.classes = read_class_list(file_index, result.diagnostics)
    return result


def _parse_xml(content: bytes) -> Element:
    """Return the element tree, with lowercase tags and the line number as the only attribute."""
    builder, parser = TreeBuilder(), expat.ParserCreate()

    def start_element(tag: str, _: dict[str, str]) -> None:
        builder.start(tag.casefold(), {"line": str(parser.CurrentLineNumber)})

    def reject_entity(*_: object) -> None:
        message = "XML entities are never expanded: delete the DOCTYPE"
        raise AnnotationError(message, parser.CurrentLineNumber)

    parser.StartElementHandler = start_element
    parser.EndElementHandler = lambda tag: builder.end(tag.casefold())
    parser.CharacterDataHandler = builder.data
    parser.EntityDeclHandler = parser.SkippedEntityHandler = reject_entity
    try:
        parser.Parse(content, True)
    except (expat.ExpatError, ValueError, LookupError) as error:
        message = f"invalid XML ({error}): save the labels again, as UTF-8"
        raise AnnotationError(message, parser.CurrentLineNumber) from None
    return builder.close()


def _parse_objects(record: ImageAnnotations, diagnostics: list[Diagnostic]) -> None:
    root = _parse_xml(read_bytes(record.file))
    if root.tag != "annotation":
        raise AnnotationError(f"<{root.tag}> is not VOC's <annotation>: export as Pascal VOC", 1)
    if (size := root.find("size")) is not None:
        with suppress(AnnotationError):
            record.declared_size = _parse_number(size, "width"), _parse_number(size, "height")
    for element in root.iter("object"):
        line = int(element.attrib["line"])
        try:
            label, (box, rotation) = _get_text(element, "name"), _parse_rotated_box(element)
            box = rotate_box(box, rotation) if rotation else box
            flags = _parse_flag(element, "iscrowd"), _parse_flag(element, "difficult")
            record.annotations.append(Annotation(label, box, line, *flags, bool(rotation)))
        except AnnotationError as error:
            diagnostics.append(error.to_diagnostic(record.file, line))


def _parse_rotated_box(element: Element) -> tuple[Rect, float]:
    """Return the unrotated box and its rotation in degrees, as roLabelImg and CVAT store them."""
    if (rotated_box := element.find("robndbox")) is not None:
        tags = "cx", "cy", "w", "h", "angle"
        x, y, width, height, radians = (_parse_number(rotated_box, tag) for tag in tags)
        box = validate_corners(x - width / 2, y - height / 2, x + width / 2, y + height / 2)
        return box, math.degrees(radians)
    for attribute in element.iterfind("attributes/attribute"):
        if _get_text(attribute, "name").casefold() == "rotation":
            return _parse_box(element), _parse_number(attribute, "value")
    return _parse_box(element), 0


def _parse_box(element: Element) -> Rect:
    if (corners := element.find("bndbox")) is None:
        raise AnnotationError("the object has no <bndbox>: draw its box")
    x1, y1, x2, y2 = (_parse_number(corners, tag) for tag in _CORNER_TAGS)
    if (subpixel := element.find(_SUBPIXEL_TAG)) is not None:
        left, top, right, bottom = (_parse_number(subpixel, tag) for tag in _SUBPIXEL_EDGE_TAGS)
        exact_box = validate_corners(left, top, right, bottom)
        # The extension is stale if <bndbox> has been edited.
        if _round_corners(exact_box) == (x1, y1, x2, y2):
            return exact_box
    # Tools with 0-based coordinates write 0 at the border, which must not count as an overhang.
    return validate_corners(x1 - 1 if x1 else 0, y1 - 1 if y1 else 0, x2, y2)


def _round_corners(box: Rect) -> tuple[int, int, int, int]:
    """Return the 1-based, inclusive pixel indices of `box`, which cover at least one pixel."""
    x1, y1, x2, y2 = map(round, box)
    x2, y2 = max(x2, 1), max(y2, 1)
    return min(x1 + 1, x2), min(y1 + 1, y2), x2, y2


def _get_text(parent: Element, tag: str) -> str:
    return normalize_name(parent.findtext(tag, ""))


def _parse_flag(parent: Element, tag: str) -> bool:
    return _get_text(parent, tag).casefold() in ("1", "1.0", "true")


def _parse_number(parent: Element, tag: str) -> float:
    try:
        return float(_get_text(parent, tag).replace(",", "."))
    except ValueError:
        line = int(next(parent.iter(tag), parent).attrib["line"])
        message = f"<{tag}> is missing or not a number: draw the box again"
        raise AnnotationError(message, line) from None


def get_photo_directory(split: str) -> str:
    return "JPEGImages"


def write_annotations(
    directory: Path, classes: Sequence[str], splits: Mapping[str, list[Sample]]
) -> None:
    (directory / "Annotations").mkdir()
    (directory / "ImageSets/Main").mkdir(parents=True)
    # Datumaro, which CVAT imports with, rejects a class that labelmap.txt does not declare.
    labels = (label for samples in splits.values() for sample in samples for label in sample.labels)
    label_map = [f"{name}:::" for name in dict.fromkeys([*classes, *labels])]
    lists = {"classes.txt": list(classes), "labelmap.txt": label_map}
    for split, samples in splits.items():
        lists[f"ImageSets/Main/{split}.txt"] = [sample.path.stem for sample in samples]
        for sample in samples:
            file = directory / "Annotations" / f"{sample.path.stem}.xml"
            ElementTree(_build_tree(sample)).write(file, encoding="utf-8")
    for name, lines in lists.items():
        (directory / name).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")


def _build_tree(sample: Sample) -> Element:
    root = Element("annotation")
    _add_children(root, folder="JPEGImages", filename=sample.path.name)
    _add_children(SubElement(root, "size"), width=sample.width, height=sample.height, depth=3)
    for index, box in enumerate(sample.boxes.round(4).tolist()):
        element = SubElement(root, "object")
        _add_children(element, name=sample.labels[index], pose="Unspecified", truncated=0)
        _add_children(element, difficult=int(sample.difficult[index]))
        if sample.crowd[index]:
            _add_children(element, iscrowd=1)
        corners = dict(zip(_CORNER_TAGS, _round_corners(box), strict=True))
        _add_children(SubElement(element, "bndbox"), **corners)
        if any(value % 1 for value in box):
            edges = dict(zip(_SUBPIXEL_EDGE_TAGS, box, strict=True))
            _add_children(SubElement(element, _SUBPIXEL_TAG), **edges)
    indent(root)
    return root


def _add_children(parent: Element, **fields: object) -> None:
    for tag, value in fields.items():
        SubElement(parent, tag).text = str(value)
