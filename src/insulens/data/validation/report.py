"""The result of `data check` as text, as JSON, and as a self-contained HTML page."""

import base64
import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from insulens.core.boxes import compute_sizes
from insulens.core.detections import Detections
from insulens.core.drawing import draw_boxes, get_class_color, resize_long_side
from insulens.data.dataset import count_boxes, get_relative_path
from insulens.data.diagnostics import Diagnostic
from insulens.data.duplicates.leakage import Leak
from insulens.data.sample import Sample
from insulens.data.validation.checks import CheckResult, get_match_method
from insulens.media.drawing import encode_jpeg
from insulens.media.photos import read_photo
from insulens.system.errors import UnreadableError
from insulens.system.filesystem import write_atomically
from insulens.system.parallel import map_parallel

_MAX_TEXT_ROWS = 50
_MAX_HTML_ROWS = 1000
_MAX_EXAMPLES = 12
_MAX_LEAK_PREVIEWS = 100
_MAX_SCATTER_POINTS = 3000
_ROW_TITLES = {
    "images": "photos",
    "empty": "healthy (labelled, no box)",
    "unlabelled": "unlabelled (excluded)",
    "unusable": "unreadable or mislabelled",
    "leaked": "duplicates of an earlier split",
}


def format_json_report(result: CheckResult) -> str:
    dataset = result.dataset
    format_path = partial(get_relative_path, root=dataset.root)
    content = {
        "format_version": 1,
        "root": str(dataset.root),
        "format": dataset.format_name,
        "images": len({photo for photos in dataset.photos.values() for photo in photos}),
        "boxes": count_boxes(result.samples, dataset.classes),
        "splits": result.compute_split_statistics(),
        "copies": result.duplicate_count,
        "problems": [
            diagnostic._asdict() | {"path": format_path(diagnostic.path)}
            for diagnostic in dataset.diagnostics
        ],
        "leaks": [
            {
                "paths": [format_path(leak.original_path), format_path(leak.path)],
                "splits": [leak.original_split, leak.split],
                "by": get_match_method(leak),
            }
            for leak in result.leaks
        ],
    }
    return json.dumps(content)


def format_text_report(result: CheckResult) -> str:
    from tabulate import tabulate

    root = result.dataset.root
    header, *rows = _build_count_table(result)
    alignments = ["left", *["right"] * (len(header) - 1)]
    table = tabulate(rows, header, "plain", colalign=alignments, disable_numparse=True)
    lines = [f"{root}: {result.dataset.format_name}\n", table]
    sections = {
        str(kind): [f"{_format_location(item, root)}: {item.message}" for item in diagnostics]
        for kind, diagnostics in result.group_diagnostics().items()
    }
    sections["leaks"] = [
        f"{get_relative_path(leak.path, root)} ({leak.split}) is a duplicate of "
        f"{get_relative_path(leak.original_path, root)} ({leak.original_split})"
        for leak in result.leaks
    ]
    for title, entries in sections.items():
        lines.append(f"\n{title}: {len(entries)}")
        lines += [f"  {entry}" for entry in entries[:_MAX_TEXT_ROWS]]
        if len(entries) > _MAX_TEXT_ROWS:
            lines.append(f"  and {len(entries) - _MAX_TEXT_ROWS} more, which --json lists")
    lines.append(f"duplicate photos, in any split: {result.duplicate_count}")
    return "\n".join(lines)


def write_html_report(result: CheckResult, output_directory: Path) -> Path:
    """Write check.html and check.json to `output_directory`, and return the page's path."""
    dataset, samples = result.dataset, result.samples
    shuffled = [samples[index] for index in np.random.default_rng(0).permutation(len(samples))]

    def render_example(sample: Sample) -> tuple[Sample, str]:
        return sample, _render_preview(sample.path, 420, sample)

    def render_leak(leak: Leak) -> tuple[Leak, str, str]:
        return leak, _render_preview(leak.original_path, 300), _render_preview(leak.path, 300)

    environment = Environment(
        loader=PackageLoader("insulens.data.validation"), autoescape=True, undefined=StrictUndefined
    )
    page = environment.get_template("check.html").render(
        result=result,
        format_path=partial(get_relative_path, root=dataset.root),
        format_location=partial(_format_location, root=dataset.root),
        format_color=lambda name: "#{:02x}{:02x}{:02x}".format(*get_class_color(name)),
        get_match_method=get_match_method,
        count_table=_build_count_table(result),
        instances=count_boxes(samples, dataset.classes),
        shapes=list(_iter_box_shapes(shuffled)),
        resolutions=_count_resolutions(samples),
        examples=list(map_parallel(render_example, _select_examples(shuffled, dataset.classes))),
        leak_previews=list(map_parallel(render_leak, result.leaks[:_MAX_LEAK_PREVIEWS])),
        max_rows=_MAX_HTML_ROWS,
    )
    write_atomically(output_directory / "check.json", format_json_report(result))
    write_atomically(output_directory / "check.html", page.encode(errors="replace"))
    return output_directory / "check.html"


def _format_location(diagnostic: Diagnostic, root: Path) -> str:
    path = get_relative_path(diagnostic.path, root)
    return f"{path}:{diagnostic.line}" if diagnostic.line else path


def _build_count_table(result: CheckResult) -> list[list[str]]:
    """Return the header, then one row per statistic, with one column per split."""
    statistics = result.compute_split_statistics()
    columns = statistics.values()
    rows = [(title, [column[key] for column in columns]) for key, title in _ROW_TITLES.items()]
    for name in result.dataset.classes:
        rows.append((f"boxes of {name}", [column["boxes"][name] for column in columns]))
    header = ["", *(["all"] if list(statistics) == ["train"] else statistics)]
    return [header, *([title, *(f"{count:,}" for count in counts)] for title, counts in rows)]


def _select_examples(samples: list[Sample], classes: tuple[str, ...]) -> list[Sample]:
    """Select the first sample of each class, then the first other samples."""
    first_by_class = {
        label: sample for sample in reversed(samples) for label in sample.labels.tolist()
    }
    examples = [first_by_class[name] for name in classes if name in first_by_class]
    return list(dict.fromkeys(examples + samples[:_MAX_EXAMPLES]))[:_MAX_EXAMPLES]


def _iter_box_shapes(samples: list[Sample]) -> Iterator[tuple[str, float, float]]:
    """Yield (label, width, height) of the first boxes, normalized by the photo's size."""
    remaining_count = _MAX_SCATTER_POINTS
    for sample in samples:
        sizes = compute_sizes(sample.boxes[:remaining_count]) / (sample.width, sample.height)
        yield from zip(sample.labels.tolist(), *sizes.T.tolist(), strict=False)
        if not (remaining_count := remaining_count - len(sizes)):
            return


def _count_resolutions(samples: list[Sample]) -> dict[str, int]:
    """Count the photos by long side, in the three ranges of the LID-YOLO paper."""
    long_sides = [max(sample.width, sample.height) for sample in samples]
    return {
        "under 1200 px": sum(side < 1200 for side in long_sides),
        "1200 to 1920 px": sum(1200 <= side <= 1920 for side in long_sides),
        "over 1920 px": sum(side > 1920 for side in long_sides),
    }


def _render_preview(path: Path, long_side: int, sample: Sample | None = None) -> str:
    """Return a JPEG data URL with the boxes of `sample`, or "" if `path` is unreadable."""
    try:
        frame = read_photo(path, long_side)
    except UnreadableError:
        return ""
    image = resize_long_side(frame.pixels, long_side, upscale=True)
    if sample:
        boxes = sample.boxes * long_side / max(frame.width, frame.height)
        image = draw_boxes(image, Detections.from_columns(boxes, sample.labels))
    return "data:image/jpeg;base64," + base64.b64encode(encode_jpeg(image, 82)).decode()
