"""CSV files that label recordings, or time ranges within them."""

import csv
import io
import itertools
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import NamedTuple

from spikegate.inputs.datasets.classes import MISSING_VALUES
from spikegate.inputs.datasets.groups import GROUP_WORDS
from spikegate.inputs.datasets.splits import parse_split
from spikegate.inputs.io.errors import prefix_errors
from spikegate.inputs.io.formats.column_inference import normalize_heading
from spikegate.inputs.io.formats.delimited_text import DELIMITERS, is_blank_or_comment, split_cells
from spikegate.inputs.io.source_file import SourceFile
from spikegate.inputs.limits import MAX_TABLE_BYTES, check_limit
from spikegate.utils import FileFormatError

# The patterns of each field's heading, in order of preference.
_HEADING_PATTERNS = {
    "file": ("files?|filename|filepath|path", "recording|image|sample", "name", "id|imageid"),
    "label": ("label", "class|classid|classindex|target|y", "classname|category|digit|gesture"),
    "split": ("split|subset",),
    "group": tuple(f"{word}(s|id|name|number|no)?" for word in GROUP_WORDS),
    "start": ("start(time)?(us|usec)",),
    "end": ("end(time)?(us|usec)",),
    "name": ("action|name",),
}


@dataclass(frozen=True)
class _TableSchema:
    required_fields: tuple[str, ...]
    example_header: str
    optional_fields: tuple[str, ...] = ()
    is_header_optional: bool = False


_FILE_TABLE = _TableSchema(("file", "label"), "file,label", ("split", "group"), is_header_optional=True)
_SEGMENT_TABLE = _TableSchema(("label", "start", "end"), "label,start_us,end_us")
_CLASS_NAME_TABLE = _TableSchema(("name", "label"), "name,label")


class FileRow(NamedTuple):
    """What a label table states about one file. `split` and `group` are `None` if it has no such column."""

    label: str
    split: str | None
    group: str | None


def read_file_labels(source: SourceFile, files: Sequence[str]) -> dict[str, FileRow]:
    """Return the row of each of `files`.

    A row may name its file by any trailing part of its path, with or without the suffix.

    Raises:
        FileFormatError: If a file has no row, or a row is invalid, ambiguous or contradicts another.
    """
    files_by_subpath = defaultdict(set)
    for file in files:
        for path in (PurePosixPath(file), PurePosixPath(file).with_suffix("")):
            for subpath in _list_subpaths(path.parts):
                files_by_subpath[subpath].add(file)
    labels: dict[str, FileRow] = {}
    spellings: dict[str, str] = {}
    with prefix_errors(source.name):
        rows = _read_rows(source, _FILE_TABLE)
        _validate_groups(rows)
        for line_number, cells in rows:
            subpaths = _list_subpaths(re.split(r"[/\\]", cells["file"]))
            matches = next(filter(None, map(files_by_subpath.get, subpaths)), set())
            label = unicodedata.normalize("NFC", " ".join(cells["label"].split()))
            row = FileRow(label, parse_split(cells.get("split", "")), cells.get("group"))
            spelling_key = re.sub(r"[^\w+#.,-]", "", label.casefold()) or label
            with prefix_errors(f"line {line_number}"):
                if len(matches) != 1:
                    problem = "matches several files; add its directory" if matches else "is not in the dataset"
                    raise FileFormatError(f"{cells['file']!r} {problem}")
                if "split" in cells and row.split is None:
                    raise FileFormatError(f"the split must be train, val or test; got {cells['split']!r}")
                if (first_spelling := spellings.setdefault(spelling_key, label)) != label:
                    raise FileFormatError(f"{label!r} was spelled {first_spelling!r} before; use one spelling")
                if labels.setdefault(min(matches), row) != row:
                    raise FileFormatError(f"{cells['file']!r} was listed before, with another label, split or group")
        if unlabelled := [file for file in files if file not in labels]:
            raise FileFormatError(
                f"no line labels {unlabelled[0]!r} ({len(unlabelled):,} of {len(files):,} files have no label)"
            )
    return labels


def read_segments(source: SourceFile) -> list[tuple[str, tuple[int, int]]]:
    """Read DVS128 Gesture's `class,startTime_usec,endTime_usec` as `(label, (start, end))`, in microseconds."""
    segments = []
    with prefix_errors(source.name):
        for line_number, cells in _read_rows(source, _SEGMENT_TABLE):
            # "1.000" may have a thousands separator, so three zeros are not accepted as decimals.
            start, end = (re.fullmatch(r"(\d{1,18})(?:[.,]00?)?", cells[field]) for field in ("start", "end"))
            if not (start and end and int(start[1]) < int(end[1])):
                raise FileFormatError(
                    f"line {line_number}: expected a start and a later end in integer microseconds; "
                    f"got {cells['start']!r} and {cells['end']!r}"
                )
            segments.append((cells["label"], (int(start[1]), int(end[1]))))
    return segments


def read_class_names(source: SourceFile) -> dict[str, str]:
    """Read DVS128 Gesture's `action,label` as the class name of each label."""
    with prefix_errors(source.name):
        return {cells["label"]: cells["name"] for _, cells in _read_rows(source, _CLASS_NAME_TABLE)}


def _validate_groups(rows: list[tuple[int, dict[str, str]]]) -> None:
    """Reject gaps in the group column, as merged spreadsheet cells leave. They would split one person's samples."""
    gaps = [line_number for line_number, cells in rows if cells.get("group", "") in ("", *MISSING_VALUES)]
    if 0 < len(gaps) < len(rows):
        raise FileFormatError(f"line {gaps[0]} states no group, unlike other lines; fill it in, or remove that column")


def _list_subpaths(parts: Sequence[str]) -> list[str]:
    """Return the trailing parts of a path, longest first. macOS decomposes the characters of file names."""
    return [unicodedata.normalize("NFC", "/".join(parts[index:])) for index in range(len(parts))]


def _read_rows(source: SourceFile, schema: _TableSchema) -> list[tuple[int, dict[str, str]]]:
    """Return each row's line number, and its cells by field."""
    check_limit("the size in bytes", source.count_remaining_bytes(), MAX_TABLE_BYTES, "is this the label table?")
    lines = io.StringIO(source.file.read().decode("utf-8-sig"), newline=None).readlines()
    first_index, delimiter, headings, columns = _find_header(lines, schema)
    rows = []
    reader = csv.reader(lines[first_index:], delimiter=delimiter, skipinitialspace=True)
    for raw_cells in reader:
        line_number, cells = first_index + reader.line_num, [cell.strip() for cell in raw_cells]
        if is_blank_or_comment(delimiter.join(cells)) or cells == headings:
            continue
        fields = {field: cells[index] if index < len(cells) else "" for field, index in columns.items()}
        if any(cells[len(headings) :]) or not all(map(fields.get, schema.required_fields)):
            line = lines[line_number - 1].strip()[:80]
            raise FileFormatError(f"line {line_number} does not hold {', '.join(schema.required_fields)}: {line!r}")
        rows.append((line_number, fields))
    if not rows:
        raise FileFormatError("the table has no rows below its header")
    return rows


def _find_header(lines: list[str], schema: _TableSchema) -> tuple[int, str, list[str], dict[str, int]]:
    """Return the index of the line after the header, the delimiter, the headings, and each field's column index."""
    required_fields = schema.required_fields
    candidates = [(index, line.strip("\n")) for index, line in enumerate(lines[:100]) if line.strip()]
    for (index, line), delimiter in itertools.product(candidates, DELIMITERS):
        headings = split_cells(line, delimiter)
        columns = _match_columns(headings, required_fields + schema.optional_fields, index + 1)
        if set(required_fields) <= set(columns) and (delimiter != " " or len(headings) == len(columns)):
            return index + 1, delimiter, headings, columns
    if schema.is_header_optional:
        first_rows = [(index, line) for index, line in candidates if not is_blank_or_comment(line)][:1]
        for (index, line), delimiter in itertools.product(first_rows, DELIMITERS):
            if len(split_cells(line, delimiter)) == len(required_fields):
                columns = {field: column_index for column_index, field in enumerate(required_fields)}
                return index, delimiter, [""] * len(columns), columns
    raise FileFormatError(f"no header names the columns; start the file with a line such as {schema.example_header}")


def _match_columns(headings: list[str], fields: Sequence[str], line_number: int) -> dict[str, int]:
    columns = {}
    for field in fields:
        for pattern in _HEADING_PATTERNS[field]:
            indices = [index for index, name in enumerate(headings) if re.fullmatch(pattern, normalize_heading(name))]
            if len(indices) > 1:
                raise FileFormatError(f"line {line_number}: several columns could be the {field}; keep or rename one")
            if indices:
                columns[field] = indices[0]
                break
    return columns
