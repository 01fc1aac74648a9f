"""Events as CSV or other delimited text, one per line."""

import bisect
import codecs
import csv
import io
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from spikegate.inputs.columns import MIN_KERNEL_EVENTS
from spikegate.inputs.io.errors import NoEventsError, TruncatedFileError
from spikegate.inputs.io.formats.base import Chunk, ChunkStream
from spikegate.inputs.io.formats.column_inference import (
    ColumnOrderError,
    infer_column_order,
    parse_heading,
    parse_headings,
    parse_time_unit,
    resolve_time_unit,
    to_chunk,
)
from spikegate.inputs.io.formats.output_stream import OutputStream
from spikegate.inputs.io.formats.prophesee import parse_sensor
from spikegate.inputs.io.read_options import DecoderOptions
from spikegate.inputs.io.source_file import SourceFile
from spikegate.utils import FileFormatError, LimitError

DELIMITERS = (";", "\t", ",", "|", " ")
_BYTES_PER_BLOCK = 1 << 20
_MAX_LINE_LENGTH = 10_000
_MAX_PREAMBLE_LINES = 1_000
_BLANK_CHARACTERS = ' \t;,|"\xa0'
# A spreadsheet's "#DIV/0!", "#N/A" or "####" is an invalid value, not a comment.
_COMMENT = re.compile(r"%|#(?![A-Z/0]+[!?]|N/A|#+[,;\t])")
_NUMBER = re.compile(r"[-+]?(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:[eE][-+]?\d+)?")
_SENSOR_LINE = re.compile(r" *(\d{1,9}) +(\d{1,9}) *")
_POLARITIES = {"true": 1, "false": 0, "on": 1, "off": 0}


@dataclass(frozen=True)
class _TextFormat:
    """The structure of a file. `order` has one letter per column, and is empty until the values determine it."""

    delimiter: str
    first_row: list[str]
    order: str
    unit: str | None


def decode_text(source: SourceFile, options: DecoderOptions) -> ChunkStream:
    """Decode a UTF-8 text file, inferring its delimiter, header, column order and time unit."""
    file_size = source.count_remaining_bytes()
    blocks = _read_line_blocks(source)
    lines = next(blocks, [])
    if file_size > _BYTES_PER_BLOCK:
        # The estimate allows for later timestamps with one more digit.
        source.check_record_count(file_size * len(lines) // (_BYTES_PER_BLOCK + len(lines)))
    first_index, delimiter = _find_first_event(lines, 4)
    if delimiter is None and options.is_spike_train:
        first_index, delimiter = _find_first_event(lines, 2)
    preamble, rows = lines[:first_index], lines[first_index:]
    sensor = _parse_preamble_sensor("\n".join(preamble))
    if delimiter is None:
        if rows or not any(_parse_header(lines, candidate, options) for candidate in DELIMITERS):
            raise NoEventsError("no line holds an event: four plain numbers, such as t,x,y,p")
        return ChunkStream([], sensor)
    text_format = _infer_format(preamble, split_cells(rows[0], delimiter), delimiter, options)
    return ChunkStream(_parse_chunks(itertools.chain([rows], blocks), first_index + 1, text_format, options), sensor)


def encode_text(stream: OutputStream, file: BinaryIO, *, delimiter: str) -> None:
    """Write `stream` as the columns t, x, y and p, below a header."""
    row_template = (delimiter.join(["%d"] * 4) + "\n").encode()
    file.write((("# " if delimiter == " " else "") + delimiter.join("txyp") + "\n").encode())
    for chunk in stream:
        file.write(row_template * len(chunk.t) % tuple(np.stack(chunk, axis=1).ravel().tolist()))


def split_cells(line: str, delimiter: str) -> list[str]:
    """Split `line` into stripped, unquoted cells. The delimiter " " stands for any run of whitespace."""
    if delimiter == " ":
        return line.replace('"', "").split()
    return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])]


def is_blank_or_comment(line: str) -> bool:
    """Return whether `line` holds only empty cells, or is a comment."""
    return not line.strip(_BLANK_CHARACTERS) or bool(_COMMENT.match(line.lstrip(_BLANK_CHARACTERS)))


def _read_line_blocks(source: SourceFile) -> Iterator[list[str]]:
    """Yield blocks of lines without terminators. The last line is empty if the file ends with a newline."""
    # A TextIOWrapper would close the file, which may be the caller's.
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder("utf-8-sig")(), translate=True)
    partial_line, block = "", source.file.read(_BYTES_PER_BLOCK)
    while block:
        next_block = source.file.read(_BYTES_PER_BLOCK)
        lines = (partial_line + decoder.decode(block, final=not next_block)).split("\n")
        if b"\0" in block:
            raise FileFormatError("the file is corrupt or not UTF-8 text; save it as UTF-8")
        if block := next_block:
            partial_line = lines.pop()
        if len(partial_line) > _MAX_LINE_LENGTH:
            raise LimitError(f"a line is longer than {_MAX_LINE_LENGTH:,} characters; write one event per line")
        yield lines


def _count_values(cells: list[str]) -> int:
    return sum(bool(_NUMBER.fullmatch(cell)) or cell.lower() in _POLARITIES for cell in cells)


def _find_first_event(lines: list[str], min_value_count: int) -> tuple[int, str | None]:
    """Return the index and delimiter of the first event, or the number of lines searched and `None`."""
    for index, line in enumerate(lines[:_MAX_PREAMBLE_LINES]):
        if len(line) > _MAX_LINE_LENGTH:
            raise LimitError(f"line {index + 1} exceeds {_MAX_LINE_LENGTH:,} characters; write one event per line")
        for delimiter in () if is_blank_or_comment(line) else DELIMITERS:
            cells = split_cells(line, delimiter)
            if delimiter == " " and len(cells) > line.strip().count("\t") + 1 >= min_value_count:
                # The line is tab-delimited, and a cell contains a space.
                continue
            # A title may contain numbers, but it does not consist of them.
            if _count_values(cells) >= max(min_value_count, len(cells) - 1 if delimiter == " " else 0):
                return index, delimiter
    return min(len(lines), _MAX_PREAMBLE_LINES), None


def _split_headings(line: str, delimiter: str) -> list[str]:
    return split_cells(re.sub(r" +(?=[\[(])", "", line.strip(" ").lstrip("#% ")), delimiter)


def _parse_header(preamble: list[str], delimiter: str, options: DecoderOptions) -> tuple[str, str | None] | None:
    """Return the column order and time unit that a header states. Only a row of units may follow it."""
    for index, line in enumerate(preamble):
        header = parse_headings(_split_headings(line, delimiter), options.is_spike_train)
        if header := header or parse_headings(_split_headings(line.replace(",", " "), " "), options.is_spike_train):
            order, unit = header
            for line_number, next_line in enumerate(preamble[index + 1 :], index + 2):
                if not is_blank_or_comment(next_line):
                    if re.search(r"\d", next_line):
                        raise _create_line_error(line_number, next_line)
                    unit = unit or parse_time_unit(_get_cell(next_line, delimiter, order.index("t")))
            return order, unit
    return None


def _get_cell(line: str, delimiter: str, index: int) -> str:
    return "".join(split_cells(line[:_MAX_LINE_LENGTH], delimiter)[index : index + 1])


def _create_line_error(line_number: int, line: str) -> FileFormatError:
    return FileFormatError(f"line {line_number} is not an event with plain numbers for t, x, y and p: {line[:80]!r}")


def _infer_format(preamble: list[str], first_row: list[str], delimiter: str, options: DecoderOptions) -> _TextFormat:
    order, unit = _parse_header(preamble, delimiter, options) or ("", None)
    for line_number, line in enumerate([] if order else preamble, 1):
        if is_blank_or_comment(line) or _SENSOR_LINE.fullmatch(line):
            continue
        headings = _split_headings(line, delimiter)
        # In a space-delimited file, a title may contain several numbers.
        max_value_count = len(headings) // 2 if delimiter == " " else 1
        if _count_values(headings) > (0 if len(headings) == len(first_row) == 2 else max_value_count):
            raise _create_line_error(line_number, line)
        if sum(map(bool, headings)) >= min(4, len(first_row)) and len(headings) == len(first_row):
            if not options.column_order:
                raise ColumnOrderError(f"line {line_number} does not name t, x, y and p once each: {line[:80]!r}")
            unit = next((unit for _, unit in map(parse_heading, headings) if unit), None)
    order = options.column_order or order
    value_count = max(index for index, cell in enumerate(first_row) if cell) + 1
    if order and (len(order.rstrip("_")) > len(first_row) or value_count > len(order)):
        raise FileFormatError(f"line {len(preamble) + 1} has {value_count} values, but there are {len(order)} columns")
    if not order and value_count != 4:
        raise ColumnOrderError(f"the file has {value_count} unnamed columns", "t,x" if value_count < 4 else "_,t,x,y,p")
    order = order and order.ljust(len(first_row), "_")[: len(first_row)]
    return _TextFormat(delimiter, first_row, order, resolve_time_unit(unit, options))


def _parse_preamble_sensor(preamble: str) -> tuple[int, int] | None:
    """Return the sensor size as faery, the UZH tools or Prophesee's tools write it."""
    width, height = (re.search(rf"\b{axis}@(\d{{1,9}})", preamble) for axis in "xy")
    if width and height:
        return int(width[1]), int(height[1])
    if size := _SENSOR_LINE.fullmatch(preamble.partition("\n")[0]):
        return int(size[1]), int(size[2])
    return parse_sensor(preamble)


def _parse_chunks(
    blocks: Iterator[list[str]], line_number: int, text_format: _TextFormat, options: DecoderOptions
) -> Iterator[Chunk]:
    for lines in blocks:
        columns = _parse_block(lines, line_number, text_format)
        if not text_format.order:
            order = infer_column_order(np.stack(columns, axis=1), options)
            text_format = replace(text_format, order=order.ljust(len(text_format.first_row), "_"))
        fields = dict(zip(text_format.order.replace("_", ""), columns, strict=True))
        _validate_timestamps(fields["t"], lines, line_number, text_format)
        line_number += len(lines)
        yield to_chunk(fields, text_format.unit, options)


def _parse_block(lines: list[str], first_line_number: int, text_format: _TextFormat) -> list[NDArray[Any]]:
    """Return the used columns. A block is normalized only if it fails, and bisected only if it fails again."""
    if columns := _parse_lines(lines, text_format):
        return columns
    indices = [index for index, line in enumerate(lines) if not is_blank_or_comment(line)]
    rows = [_normalize_line(lines[index], text_format) for index in indices]
    if columns := _parse_lines(rows, text_format):
        return columns
    valid_count = bisect.bisect(range(1, len(rows)), False, key=lambda end: not _parse_lines(rows[:end], text_format))
    raise _create_line_error(first_line_number + indices[valid_count], lines[indices[valid_count]])


def _normalize_line(line: str, text_format: _TextFormat) -> str:
    """Rewrite a line for NumPy: decimal points, numeric polarities, and no extra empty cells."""
    cells = split_cells(line[:_MAX_LINE_LENGTH], text_format.delimiter)
    column_count = len(text_format.first_row)
    if not any(cells[column_count:]):
        cells = (cells + [""] * column_count)[:column_count]
    for index, (cell, field) in enumerate(zip(cells, text_format.order or "txyp", strict=False)):
        # In a comma-separated file, the comma in a quoted "1,234" may be a thousands separator.
        is_ambiguous = text_format.delimiter == "," and re.search(r"^[1-9].*,\d{3}$", cell)
        number = cell if is_ambiguous else cell.replace(",", ".")
        cells[index] = "0" if field == "_" else str(_POLARITIES.get(cell.lower(), number))
    return text_format.delimiter.join(cells)


def _parse_lines(lines: list[str], text_format: _TextFormat) -> list[NDArray[Any]] | None:
    """Return the used columns, or `None` if a line is invalid."""
    order = text_format.order or "txyp".ljust(len(text_format.first_row), "_")
    text = "\n".join(lines)
    if len(lines) >= MIN_KERNEL_EVENTS:
        from spikegate.inputs.io.formats.table_kernels import parse_integers

        columns = np.empty((len(order), len(lines) - (not lines[-1])), np.int64)
        if parse_integers(np.frombuffer(text.encode(), np.uint8), ord(text_format.delimiter), columns):
            return [column for column, field in zip(columns, order, strict=True) if field != "_"]
    if not text.isascii():
        # NumPy's integer parser indexes a table out of bounds for such characters: it accepts some, or crashes.
        lines = [line.encode("ascii", "replace").decode() for line in lines]
    # Integers parse faster, and nanoseconds since 1970 need all of their digits.
    number_dtype = "f8" if any(letter in text for letter in ".eEnN") else "i8"
    # Naming every column makes NumPy reject a line with too many values.
    dtype = np.dtype([(f"c{index}", "U1" if field == "_" else number_dtype) for index, field in enumerate(order)])
    table = np.zeros(0, dtype)
    if text and not text.isspace():
        try:
            delimiter = None if text_format.delimiter == " " else text_format.delimiter
            table = np.loadtxt(lines, dtype, delimiter=delimiter, comments=None, ndmin=1)
        except ValueError:
            return None
    return [table[f"c{index}"] for index, field in enumerate(order) if field != "_"]


def _validate_timestamps(t: NDArray[Any], lines: list[str], first_line_number: int, text_format: _TextFormat) -> None:
    """Reject timestamps that a spreadsheet or truncation has changed, though they still parse as numbers."""
    column_index = text_format.order.index("t")
    if re.fullmatch(r"\d([.,]\d{1,6})?E\+1\d", cell := text_format.first_row[column_index]):
        raise FileFormatError(f"timestamps such as {cell} have lost digits in a spreadsheet; export them as integers")
    if text_format.unit in ("us", "ns") and t.dtype.kind == "f" and np.any(t != np.rint(t)):
        for line_number, line in enumerate(lines, first_line_number):
            if re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", cell := _get_cell(line, text_format.delimiter, column_index)):
                raise FileFormatError(
                    f"line {line_number}: {cell} may be a fraction or thousands; write timestamps without separators"
                )
    may_be_truncated = column_index == len(text_format.order) - 1 and lines[-1] and len(t) > 2
    if may_be_truncated and t[-1] < t[-2] and np.all(t[1:-1] >= t[:-2]):
        raise TruncatedFileError("its last line")
