"""A table of results, rendered as Markdown, CSV or LaTeX."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from insulens.evaluation.metrics.bootstrap import Interval
from insulens.system.csv_io import write_csv
from insulens.system.filesystem import write_atomically

_LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "±": r"$\pm$",
        "×": r"$\times$",
        "β": r"$\beta$",
        "²": r"$^2$",
        "√": r"$\surd$",
    }
)


@dataclass(frozen=True, slots=True)
class Number:
    """A numeric cell, displayed with `digits` decimals. A `value` of None is displayed as "-"."""

    value: float | None
    digits: int = 1
    interval: Interval | None = None
    standard_deviation: float | None = None

    def __str__(self) -> str:
        if self.value is None:
            return "-"
        text = f"{self.value:z.{self.digits}f}"
        if self.standard_deviation is not None:
            text += f" ± {self.standard_deviation:.{self.digits}f}"
        if self.interval:
            text += f" [{self.interval[0]:z.{self.digits}f}, {self.interval[1]:z.{self.digits}f}]"
        return text

    def get_csv_fields(self) -> dict[str, float | None]:
        """Return the components, keyed by the suffix of their CSV column heading."""
        low, high = self.interval or (None, None)
        return {"": self.value, " sd": self.standard_deviation, " low": low, " high": high}


type Cell = str | Number


def to_percent(fraction: float | None, interval: Interval | None = None) -> Number:
    """Return a cell with `fraction` and the bounds of `interval` multiplied by 100."""
    bounds = interval and (100 * interval[0], 100 * interval[1])
    return Number(None if fraction is None else 100 * fraction, interval=bounds)


@dataclass(frozen=True, slots=True)
class Table:
    """Column headings, at least one row, and footnotes. A column's cells all have the same type."""

    columns: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    notes: Sequence[str] = ()

    def to_markdown(self) -> str:
        """Return a pipe table, followed by one paragraph per note."""
        from tabulate import tabulate

        header, *rows = self._format_cells(escape_markdown)
        table = tabulate(
            rows, header, "pipe", colalign=self._get_alignments(), disable_numparse=True
        )
        return "\n\n".join([table, *map(escape_markdown, self.notes)])

    def to_latex(self) -> str:
        """Return a `tabular` environment that requires no package, with the notes as comments."""
        # The braces prevent a leading [ or * from being parsed as an argument of the previous \\.
        header, *rows = (
            ("{}" if cells[0].startswith(("[", "*")) else "") + " & ".join(cells) + r" \\"
            for cells in self._format_cells(lambda text: text.translate(_LATEX_ESCAPES))
        )
        column_spec = "".join(alignment[0] for alignment in self._get_alignments())
        comments = [f"% {_collapse_whitespace(note)}" for note in self.notes]
        body = [r"\hline", header, r"\hline", *rows, r"\hline"]
        lines = [*comments, rf"\begin{{tabular}}{{{column_spec}}}", *body, r"\end{tabular}"]
        return "\n".join(lines) + "\n"

    def write_csv(self, path: Path) -> None:
        """Write a CSV file, with separate columns for standard deviations and interval bounds."""
        columns = []
        for heading, cells in zip(self.columns, zip(*self.rows, strict=True), strict=True):
            if isinstance(cells[0], str):
                columns.append([heading, *cells])
                continue
            for suffix in cells[0].get_csv_fields():
                values = [cell.get_csv_fields()[suffix] for cell in cells]
                if not suffix or any(value is not None for value in values):
                    rounded_values = [value and round(value, 4) for value in values]
                    columns.append([heading + suffix, *rounded_values])
        is_ascii = all(str(cell).isascii() for column in columns for cell in column)
        write_csv(path, zip(*columns, strict=True), byte_order_mark=not is_ascii)

    def write_files(self, directory: Path, file_stem: str) -> None:
        """Write the table to `directory` as `file_stem` plus .md, .csv and .tex."""
        write_atomically(directory / f"{file_stem}.md", self.to_markdown() + "\n")
        self.write_csv(directory / f"{file_stem}.csv")
        write_atomically(directory / f"{file_stem}.tex", self.to_latex())

    def _format_cells(self, escape: Callable[[str], str]) -> list[list[str]]:
        rows = (self.columns, *self.rows)
        return [[escape(_collapse_whitespace(str(cell))) for cell in row] for row in rows]

    def _get_alignments(self) -> list[str]:
        return ["right" if isinstance(cell, Number) else "left" for cell in self.rows[0]]


def escape_markdown(text: str) -> str:
    """Escape the characters of `text` that would start a table cell, tag, link or emphasis."""
    return re.sub(r"[\\|<*`]|(?<=\])\(|(?<![^\W_])_", r"\\\g<0>", text)


def _collapse_whitespace(text: str) -> str:
    return " ".join(text.split())
