"""`spikegate table` and `spikegate compare`: the figures of reports, for a paper or a spreadsheet."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from spikegate.cli.console import print_line, print_text
from spikegate.cli.options import ForceOption
from spikegate.utils import ParameterError

if TYPE_CHECKING:
    from spikegate.reporting import Table

_FormatOption = Annotated[str | None, typer.Option("--format", help="What to print: text, csv, markdown or latex.")]
_OutputOption = Annotated[Path | None, typer.Option("--out", "-o", help="A .csv, .md, .tex or .txt file to write.")]


def export_table(
    report: Annotated[Path, typer.Argument(help="A report's .html or .json file, or a bundle.")],
    name: Annotated[str, typer.Option(help="The table, such as accuracy, certified or detection.")] = "accuracy",
    table_format: _FormatOption = None,
    output_path: _OutputOption = None,
    force: ForceOption = False,
) -> None:
    """Print or write one table of a report as text, CSV, Markdown or LaTeX."""
    from spikegate.reporting import get_table, read_report

    _output_table(get_table(read_report(report), name), table_format, output_path, force)


def compare_report_files(
    reports: Annotated[list[Path], typer.Argument(help="Reports' .html or .json files, or bundles.")],
    titles: Annotated[
        list[str] | None, typer.Option("--title", help="A column title, once per report. Default: the file names.")
    ] = None,
    table_format: _FormatOption = None,
    output_path: _OutputOption = None,
    force: ForceOption = False,
) -> None:
    """Set several reports side by side in one table."""
    from spikegate.reporting import compare_reports, read_report

    stems = [path.stem for path in reports]
    titles = titles or (stems if len(set(stems)) == len(reports) else list(map(str, reports)))
    if not len(set(titles)) == len(titles) == len(reports):
        message = f"each of the {len(reports)} reports needs its own --title; got {', '.join(titles)}"
        raise ParameterError(message, "title", titles)
    table = compare_reports({title: read_report(path) for title, path in zip(titles, reports, strict=True)})
    _output_table(table, table_format, output_path, force)


def _output_table(table: Table, table_format: Any, output_path: Path | None, force: bool) -> None:
    from spikegate.cli.output_files import check_outputs, write_text

    table_format = {"tex": "latex", "md": "markdown"}.get(table_format, table_format)
    if output_path is None:
        print_text(table.format(table_format or "text"))
        return
    check_outputs([output_path], force)
    if table_format is None:
        table.write(output_path)
    else:
        write_text(output_path, table.format(table_format))
    print_line(f"Wrote {output_path}.")
