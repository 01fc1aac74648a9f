"""A YAML parser with size limits, which builds plain data only and records each value's line number."""

import re
from collections.abc import Iterator
from typing import Any

import yaml

from spikegate.utils.errors import FileFormatError, LimitError, SpikegateError

MAX_DEPTH = 20
# Counted with every alias expanded, so that a few lines cannot expand to millions of values.
MAX_VALUES = 20_000

# The mapping keys and list indices that lead from the document's root to a value.
type KeyPath = tuple[str | int, ...]

# Numbers as in YAML 1.2. PyYAML's own rules make 025 octal, 1:30 sexagesimal and 1e-3 a string.
_INTEGER_PATTERN = re.compile(r"[-+]?[0-9]{1,30}(_[0-9]{3}){0,9}")
_FLOAT_PATTERN = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_LITERALS = {
    **dict.fromkeys(("true", "yes", "on"), True),
    **dict.fromkeys(("false", "no", "off"), False),
    **dict.fromkeys(("null", "~", ""), None),
}


def parse_scalar(text: Any) -> Any:
    """Return the number, boolean or `None` that `text` denotes as an unquoted YAML scalar, or else `text` itself."""
    if not isinstance(text, str):
        return text
    if _INTEGER_PATTERN.fullmatch(text):
        return int(text)
    if _FLOAT_PATTERN.fullmatch(text):
        return float(text)
    return _LITERALS.get(text.lower(), text)


class YamlParser:
    """Builds data from PyYAML's event stream, so that parsing stops as soon as a limit is exceeded.

    Args:
        text: The YAML.
        source: The file name that errors show.

    Attributes:
        line_numbers: The 1-based line of each parsed value.
    """

    def __init__(self, text: str, source: str) -> None:
        self.line_numbers: dict[KeyPath, int] = {}
        self._text = text
        self._source = source
        self._events = self._generate_events()
        self._anchors: dict[str, Any] = {}
        self._value_count = 0

    def parse_document(self) -> Any:
        """Return the data of the text's only document.

        Raises:
            FileFormatError: If the text is empty or invalid, or has tags, duplicate keys or several documents.
            LimitError: If it exceeds `MAX_DEPTH` or `MAX_VALUES`.
        """
        data = None
        try:
            for event in self._events:
                if isinstance(event, yaml.DocumentStartEvent):
                    root = next(self._events)
                    if isinstance(root, yaml.ScalarEvent) and not root.value:
                        continue
                    if data is not None:
                        raise self._create_error(event, "a second YAML document starts here; use one per file")
                    data = self._parse_value(root, ())
        except yaml.MarkedYAMLError as error:
            mark = error.problem_mark
            index, line = (mark.index, mark.line + 1) if mark else (0, 1)
            problem = "found a tab where spaces are required" if self._text[index:][:1] == "\t" else error.problem
            if "\xa0" in self._text[:index]:
                problem = f"{problem}; replace the non-breaking spaces with ordinary spaces"
            raise self._create_error(line, f"not valid YAML: {problem}") from None
        except yaml.reader.ReaderError as error:
            line = self._text.count("\n", 0, error.position) + 1
            raise self._create_error(line, "found a control character; save the file as UTF-8 text") from None
        if data is None:
            raise FileFormatError(f"{self._source}: the document is empty")
        return data

    def _generate_events(self) -> Iterator[Any]:
        loader = yaml.SafeLoader(self._text)
        try:
            while event := loader.get_event():
                getattr(event, "value", "").encode()
                yield event
        # PyYAML raises these for an escape that is not a code point, and for a very long version number.
        except OverflowError, ValueError:
            raise self._create_error(loader.line + 1, "not valid YAML: invalid escape or version number") from None

    def _parse_value(self, event: Any, key_path: KeyPath) -> Any:
        self.line_numbers.setdefault(key_path, event.start_mark.line + 1)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise self._create_error(event, f"*{event.anchor} needs a complete value anchored with &{event.anchor}")
            return self._expand_alias(self._anchors[str(event.anchor)], event, len(key_path))
        self._count_value(event, len(key_path))
        if event.tag is not None:
            raise self._create_error(event, f"YAML tags are not allowed; remove {event.tag!r}")
        if isinstance(event, yaml.ScalarEvent):
            value = event.value if event.style else parse_scalar(event.value)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = [self._parse_value(item, (*key_path, index)) for index, item in enumerate(self._iterate_children())]
        else:
            value = self._parse_mapping(key_path)
        if event.anchor:
            self._anchors[event.anchor] = value
        return value

    def _parse_mapping(self, key_path: KeyPath) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        for key in self._iterate_children():
            if not isinstance(key, yaml.ScalarEvent):
                raise self._create_error(key, "a key must be a scalar")
            if key.value in mapping:
                first_line = self.line_numbers[*key_path, key.value]
                raise self._create_error(key, f"duplicate key {key.value!r}, first on line {first_line}; remove one")
            self.line_numbers[*key_path, key.value] = key.start_mark.line + 1  # type: ignore[union-attr]
            mapping[key.value] = self._parse_value(next(self._events), (*key_path, key.value))
        merged = mapping.pop("<<", [])
        for defaults in merged if isinstance(merged, list) else [merged]:
            if not isinstance(defaults, dict):
                raise self._create_error(self.line_numbers[*key_path, "<<"], "<< needs a mapping, as in <<: *name")
            mapping = defaults | mapping
        return mapping

    def _iterate_children(self) -> Iterator[Any]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield event

    def _expand_alias(self, value: Any, alias: Any, depth: int) -> Any:
        self._count_value(alias, depth)
        if isinstance(value, dict):
            return {key: self._expand_alias(item, alias, depth + 1) for key, item in value.items()}
        return [self._expand_alias(item, alias, depth + 1) for item in value] if isinstance(value, list) else value

    def _count_value(self, event: Any, depth: int) -> None:
        self._value_count += 1
        if depth > MAX_DEPTH:
            raise self._create_error(event, f"values nest deeper than the limit of {MAX_DEPTH}", LimitError)
        if self._value_count > MAX_VALUES:
            message = f"with aliases expanded, the document exceeds the limit of {MAX_VALUES:,} values"
            raise self._create_error(event, message, LimitError)

    def _create_error(
        self, event_or_line: Any, message: str, error_type: type[SpikegateError] = FileFormatError
    ) -> SpikegateError:
        line = event_or_line if isinstance(event_or_line, int) else event_or_line.start_mark.line + 1
        return error_type(f"{self._source}, line {line}: {message}")
