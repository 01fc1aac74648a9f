"""A table of results, and its formats. In each of them, a cell's text is never interpreted."""

import csv
import io
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from spikegate.gateway import format_wide_table
from spikegate.utils import ParameterError, escape_control_characters, format_unknown_name, write_atomically

type Cell = str | int | float | None

TABLE_FORMATS = "csv", "markdown", "latex"
SUFFIXES = {"csv": ".csv", "markdown": ".md", "latex": ".tex", "text": ".txt"}

# Where a spreadsheet starts a formula. In many locales it also splits cells at semicolons.
_FORMULA_START = re.compile(r"(^|;)(?=[\s\"]*[=+\-@\uff1d\uff0b\uff0d\uff20])")
# Not every Markdown dialect accepts a backslash before the second group.
_MARKDOWN_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "\\`*_[]|"}
    | {character: f"&#{ord(character)};" for character in "&<>~$:@"}
)
_LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    # At the start of a row, these would be arguments of the preceding line break.
    | {character: f"{{{character}}}" for character in "[]*"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        "'": r"\textquotesingle{}",
        '"': r"\texttt{\char34}",
        "ε": r"$\varepsilon$",
    }
)


@dataclass(frozen=True)
class Table:
    """A `header` and `rows` of text and numbers. `None` is an empty cell. Printing it gives plain text."""

    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]

    def format(self, format: str) -> str:
        """Return the table as "csv", "markdown", "latex" (a `tabular` that needs no package) or "text".

        Raises:
            ParameterError: If `format` is unknown.
        """
        match format:
            case "csv":
                return self._format_csv()
            case "markdown":
                header, *body = self._to_strings(lambda text: text.translate(_MARKDOWN_ESCAPES))
                rule = ["---:" if is_numeric else "---" for is_numeric in self._list_numeric_columns()]
                return "".join(f"| {' | '.join(row)} |\n" for row in (header, rule, *body))
            case "latex":
                header_line, *lines = (" & ".join(row) + r" \\" for row in self._to_strings(_escape_latex))
                columns = "".join("r" if is_numeric else "l" for is_numeric in self._list_numeric_columns())
                begin, end, line = rf"\begin{{tabular}}{{{columns}}}", r"\end{tabular}", r"\hline"
                return "\n".join([begin, line, header_line, line, *lines, line, end, ""])
            case "text":
                return "".join(f"{line}\n" for line in format_wide_table(self._to_strings(str)))
        raise ParameterError(format_unknown_name("table format", format, SUFFIXES), "format", format)

    def write(self, path: str | os.PathLike[str]) -> None:
        """Atomically write or replace the file `path`, in the format of its suffix: .csv, .md, .tex or .txt.

        Raises:
            ParameterError: If the suffix is another one.
        """
        table_format = {suffix: name for name, suffix in SUFFIXES.items()}.get(Path(path).suffix.lower())
        if table_format is None:
            message = f"a table's path must end in {', '.join(SUFFIXES.values())}; got {path}"
            raise ParameterError(message, "path", path)
        text = self.format(table_format)
        # Excel reads UTF-8 only after a byte order mark.
        encoding = "utf-8-sig" if table_format == "csv" and not text.isascii() else "utf-8"
        with write_atomically(path) as temporary_path:
            temporary_path.write_bytes(text.encode(encoding, "replace"))

    def __str__(self) -> str:
        return self.format("text").rstrip()

    def _to_strings(self, escape: Callable[[str], str]) -> list[list[str]]:
        """Return the header and the rows. The floats of a column have the same number of decimals."""
        columns = []
        for column in zip(self.header, *self.rows, strict=True):
            floats = [cell for cell in column if isinstance(cell, float)]
            digit_count = max((len(f"{cell:.6f}".rstrip("0").partition(".")[2]) for cell in floats), default=0) or 1
            columns.append([_format_cell(cell, escape, digit_count) for cell in column])
        return [list(row) for row in zip(*columns, strict=True)]

    def _list_numeric_columns(self) -> list[bool]:
        columns = zip(self.header, *self.rows, strict=True)
        return [any(isinstance(cell, int | float) for cell in column) for column in columns]

    def _format_csv(self) -> str:
        with io.StringIO() as file:
            csv.writer(file, quoting=csv.QUOTE_STRINGS, lineterminator="\n").writerows(
                [
                    _FORMULA_START.sub(r"\1'", escape_control_characters(cell)) if isinstance(cell, str) else cell
                    for cell in row
                ]
                for row in (self.header, *self.rows)
            )
            return file.getvalue()


def _format_cell(cell: Cell, escape: Callable[[str], str], digit_count: int) -> str:
    if isinstance(cell, str):
        return escape(escape_control_characters(cell))
    return "" if cell is None else f"{cell:.{digit_count}f}" if isinstance(cell, float) else str(cell)


def _escape_latex(text: str) -> str:
    # Consecutive hyphens would become a dash.
    return re.sub(r"-(?=-)", "-{}", text.translate(_LATEX_ESCAPES))
