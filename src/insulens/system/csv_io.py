"""CSV input and output for spreadsheets.

The reader accepts any common delimiter, title rows above the header, and empty rows. The writer
escapes text that a spreadsheet would evaluate as a formula.
"""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from insulens.system.errors import InsulensError
from insulens.system.filesystem import read_utf8_text, replace_atomically

type Columns = Mapping[str, Sequence[str]]
"""Maps each column name to its alternative headings, in order of priority."""
DELIMITERS = ",;\t|"
_SENTINEL = "\x04"

# In locales with a decimal comma, a spreadsheet also starts a new cell at a semicolon or a tab.
_CELL_START_PATTERN = r"(?:^|(?<=[;\t\r\n]))"
_FORMULA_PATTERN = r"(?=(?:[^\S\t\r\n]|[\"'])*+[=+\-@])"


@dataclass(frozen=True, slots=True)
class Row:
    """A data row and its 1-based line number."""

    line: int
    cells: dict[str, str]
    """Stripped text by column name; empty if the row or the file lacks the column."""
    other_cells: dict[str, str] = field(default_factory=dict)
    """The non-empty cells of the columns that were not requested, by heading."""

    def __getitem__(self, column: str) -> str:
        return self.cells[column]


def escape_formula[Cell](cell: Cell) -> Cell | str:
    """Insert an apostrophe before each possible formula in `cell`; pass a non-string through."""
    if not isinstance(cell, str):
        return cell
    return re.sub(_CELL_START_PATTERN + _FORMULA_PATTERN, "'", cell)


def unescape_formula(cell: str) -> str:
    """Invert `escape_formula`."""
    return re.sub(f"{_CELL_START_PATTERN}'{_FORMULA_PATTERN}", "", cell)


def write_csv(
    path: Path,
    rows: Iterable[Iterable[object]],
    *,
    byte_order_mark: bool = False,
    escape_formulas: bool = True,
) -> None:
    """Atomically write a UTF-8 CSV file.

    Args:
        path: The output file.
        rows: The header, then the data rows. None is written as an empty cell.
        byte_order_mark: Write a BOM, without which Excel decodes the file in the local code page.
        escape_formulas: Apply `escape_formula` to every cell.
    """
    encoding = "utf-8-sig" if byte_order_mark else "utf-8"
    with (
        replace_atomically(path) as temporary_path,
        temporary_path.open("w", encoding=encoding, newline="") as file,
    ):
        csv.writer(file).writerows(
            map(escape_formula, row) if escape_formulas else row for row in rows
        )


def read_table(path: Path, required: Columns, optional: Columns | None = None) -> list[Row]:
    """Read the data rows of a CSV file.

    Args:
        path: A UTF-8 file delimited by commas, semicolons, tabs or vertical bars.
        required: The header is the first row that contains all of these columns.
        optional: Additional columns, whose cells are empty if the header lacks them.

    Returns:
        The non-empty rows below the header.

    Raises:
        InsulensError: The file is unreadable, malformed or ambiguous, or has no such header.
    """
    text = read_utf8_text(path)
    for delimiter in DELIMITERS:
        rows = iterate_rows(path, text, delimiter)
        for line, header in rows:
            if len(match_columns(header, required)) == len(required):
                return _parse_data_rows(path, line, header, rows, {**required, **(optional or {})})
    raise InsulensError(
        f"{path} has no header row with {', '.join(required)}: add or rename these columns"
    )


def match_columns(headings: Sequence[str], columns: Columns) -> dict[str, int]:
    """Return the index in `headings` of each of `columns` that is present.

    Matching ignores letter case, punctuation and bracketed units.
    """
    keys = [normalize_heading(heading) for heading in headings]
    column_indices: dict[str, int] = {}
    for name, aliases in columns.items():
        candidate_keys = map(normalize_heading, (name, *aliases))
        matches = [keys.index(key) for key in candidate_keys if key in keys]
        if unassigned := [index for index in matches if index not in column_indices.values()]:
            column_indices[name] = unassigned[0]
    return column_indices


def normalize_heading(heading: str) -> str:
    """Return `heading` in lowercase, without punctuation, spaces and bracketed units."""
    return re.sub(r"\(.*?\)|\[.*?\]|[\W_]", "", heading.casefold())


def iterate_rows(path: Path, text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Yield the line number and the stripped cells of each non-empty row in `text`, from `path`."""
    # An unterminated quoted value is detected because it includes the appended sentinel row.
    lines = io.StringIO(f"{text}\n{_SENTINEL}")
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    line = 1
    try:
        for cells in reader:
            if cells and cells[-1].endswith(_SENTINEL):
                if cells != [_SENTINEL]:
                    raise csv.Error("unterminated quoted value")
            elif any(stripped_cells := [cell.strip() for cell in cells]):
                yield line, stripped_cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise InsulensError(f"{path}, line {line}: {error}: close its quotation mark") from None


def _parse_data_rows(
    path: Path,
    header_line: int,
    header: list[str],
    rows: Iterator[tuple[int, list[str]]],
    columns: Columns,
) -> list[Row]:
    column_indices = match_columns(header, columns)
    for index in column_indices.values():
        if sum(heading.casefold() == header[index].casefold() for heading in header) > 1:
            raise InsulensError(
                f"{path}, line {header_line}: two columns are named {header[index]!r}: rename one"
            )
    table = []
    for line, cells in rows:
        if any(cells[len(header) :]):
            raise InsulensError(
                f"{path}, line {line}: more cells than headings: "
                "put quotation marks around any value that contains the delimiter"
            )
        if cells != header:
            cells += [""] * (len(header) - len(cells))
            values = {name: cells[index] for name, index in column_indices.items()}
            other_cells = {
                heading: cells[index]
                for index, heading in enumerate(header)
                if cells[index] and index not in column_indices.values()
            }
            table.append(Row(line, dict.fromkeys(columns, "") | values, other_cells))
    return table
