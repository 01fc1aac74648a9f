"""Plain-text tables of at most 100 columns. Cells are literal text: never markup, never control sequences."""

from collections.abc import Mapping, Sequence
from itertools import zip_longest
from textwrap import wrap
from typing import Literal

from rich.cells import cell_len

from spikegate.utils import escape_control_characters

LINE_WIDTH = 100
MIN_NAME_WIDTH = 28
MAX_COLUMN_WIDTH = LINE_WIDTH - MIN_NAME_WIDTH - 1

type TableRows = Sequence[Sequence[str]]


def format_table(rows: TableRows) -> list[str]:
    """Return the lines of a table whose first column is left-aligned and whose other columns are right-aligned.

    Args:
        rows: The header, then the body. A short row is padded with empty cells.
    """
    return format_grouped_table([("", rows)])


def format_wide_table(rows: TableRows) -> list[str]:
    """Return the lines of `format_table`, with the columns that do not fit continued in further tables."""
    first_column, *columns = zip(*rows, strict=True)
    available_width = LINE_WIDTH - min(2 + max(map(cell_len, first_column)), MIN_NAME_WIDTH)
    pages: list[list[Sequence[str]]] = [[]]
    used_width = 0
    for column in columns:
        width = 1 + max(map(cell_len, column))
        if pages[-1] and used_width + width > available_width:
            pages.append([])
            used_width = 0
        pages[-1].append(column)
        used_width += width
    return [line for page in pages for line in ("", *format_table(list(zip(first_column, *page, strict=True))))][1:]


def format_grouped_table(groups: Sequence[tuple[str, TableRows]]) -> list[str]:
    """Return the lines of a table as in `format_table`, in which a long first cell wraps with a hanging indent.

    Args:
        groups: Pairs of a heading, which spans all columns and may be empty, and the rows under it.
    """
    columns = zip_longest(*(row for _, rows in groups for row in rows), fillvalue="")
    name_width, *widths = [max(cell_len(escape_control_characters(cell)) for cell in column) for column in columns]
    widths = [min(width, MAX_COLUMN_WIDTH) for width in widths]
    name_width += 2  # The indent under a heading.
    gap = 2 if name_width + sum(widths) + 2 * len(widths) <= LINE_WIDTH else 1
    name_width = min(name_width, max(LINE_WIDTH - sum(widths) - gap * len(widths), 8))
    lines = []
    for heading, rows in groups:
        indent, cells = "  " if heading else "", []
        for name, *values in rows:
            name_lines = wrap(
                escape_control_characters(name), name_width, initial_indent=indent, subsequent_indent="    "
            )
            cells.append([name_lines, *([value] for value in values)])
        lines += wrap_text(heading) + _render_grid(cells, [name_width, *(width + gap for width in widths)], "right")
    return lines


def format_sections(sections: Mapping[str, Sequence[str]]) -> list[str]:
    """Return lines with each label of `sections` beside its wrapped sentences. A label without any is omitted."""
    cells = [[[label], sentences] for label, sentences in sections.items() if sentences]
    label_width = 2 + max(len(label) for label, sentences in sections.items() if sentences)
    return _render_grid(cells, [label_width, LINE_WIDTH - label_width], "left")


def wrap_text(text: str) -> list[str]:
    """Return `text` wrapped at `LINE_WIDTH`; no lines if it is empty."""
    return _render_grid([[[text]]], [LINE_WIDTH], "left") if text else []


def _render_grid(
    rows: Sequence[Sequence[Sequence[str]]], widths: Sequence[int], alignment: Literal["left", "right"]
) -> list[str]:
    """Render cells that are lists of lines. `alignment` applies from the second column."""
    # Imported here, so that a process that only classifies starts faster.
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    columns = [
        Column(width=width, justify=alignment if index else "left", overflow="fold")
        for index, width in enumerate(widths)
    ]
    grid = Table.grid(*columns)
    for row in rows:
        grid.add_row(*(Text("\n".join(map(escape_control_characters, cell))) for cell in row))
    console = Console(width=LINE_WIDTH, height=LINE_WIDTH, force_jupyter=False, legacy_windows=False)
    return ["".join(segment.text for segment in line).rstrip() for line in console.render_lines(grid, pad=False)]
