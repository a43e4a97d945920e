"""`groups.csv`, which lists the group and the weather of each photo for any label format."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from insulens.data.diagnostics import Diagnostic
from insulens.data.formats.file_index import FileIndex, describe_unmatched
from insulens.data.sample import Sample
from insulens.system.csv_io import escape_formula, read_table, unescape_formula, write_csv
from insulens.system.errors import InsulensError

GROUPS_FILENAME = "groups.csv"
_REQUIRED_COLUMNS = {
    "image": ("photo", "file", "filename", "path", "image path", "image name", "name"),
    "group": ("group id", "group name", "scene", "tower", "site"),
}


class PhotoTags(NamedTuple):
    group: str
    weather: str


def read_groups_csv(file_index: FileIndex, diagnostics: list[Diagnostic]) -> dict[Path, PhotoTags]:
    tags_by_photo: dict[Path, PhotoTags] = {}
    for file in file_index.find_by_name(GROUPS_FILENAME):
        try:
            rows = read_table(file, _REQUIRED_COLUMNS, {"weather": ()})
        except InsulensError as error:
            message = str(error).removeprefix(str(file)).lstrip(",: ")
            diagnostics.append(Diagnostic("error", file, message))
            continue
        for row in rows:
            group, weather = (unescape_formula(row[name]) for name in ("group", "weather"))
            tags = PhotoTags(group, weather.casefold() or "clear")
            photos = file_index.resolve_reference(row["image"], file)
            if len(photos) != 1:
                diagnostics.append(describe_unmatched(row["image"], photos, file, row.line))
            elif tags_by_photo.setdefault(photos[0], tags) != tags:
                message = f"{row['image']} is already listed with another group: keep one row"
                diagnostics.append(Diagnostic("error", file, message, row.line))
    return tags_by_photo


def write_groups_csv(directory: Path, samples: Iterable[Sample]) -> None:
    """Write the file if any of `samples` has tags. Their paths are relative to `directory`."""
    rows = [
        (sample.path.as_posix(), escape_formula(sample.group), escape_formula(sample.weather))
        for sample in samples
        if sample.group or sample.weather != "clear"
    ]
    if rows:
        header = "image", "group", "weather"
        write_csv(directory / GROUPS_FILENAME, [header, *rows], escape_formulas=False)
