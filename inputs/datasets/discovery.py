"""Discovery of a dataset's sample files, and of the label and split of each."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath

from spikegate.inputs.datasets.classes import parse_number
from spikegate.inputs.datasets.label_tables import read_class_names, read_file_labels, read_segments
from spikegate.inputs.datasets.splits import parse_split
from spikegate.inputs.datasets.storage import Storage, is_hidden, open_storage
from spikegate.inputs.io.errors import prefix_errors
from spikegate.inputs.io.event_reader import EVENT_SUFFIXES
from spikegate.inputs.io.image_reader import IMAGE_SUFFIXES
from spikegate.inputs.io.source_file import SourceFile
from spikegate.inputs.limits import MAX_CLASSES, check_limit
from spikegate.utils import FileFormatError

_METADATA_FILE = re.compile(
    r"(readme.*|licen[cs]e.*|errata|citation|trials_to_\w+|gesture_mapping|(.*_)?labels)\.(csv|tsv|txt)", re.I
)
# The file names of DVS128 Gesture, such as "user01_led.aedat".
_USER_FILE = re.compile(r"(?:.*/)?(user\d+)_[^/]*", re.I)
_SAMPLE_SUFFIXES = (*EVENT_SUFFIXES, *IMAGE_SUFFIXES)
_DOCUMENTATION_SUFFIXES = {".csv", ".tsv", ".txt", *IMAGE_SUFFIXES}


@dataclass(frozen=True)
class Entry:
    """One sample: a file, or its `time_range`, as `(start, end)` in microseconds."""

    file: str
    label: str | None = None
    split: str | None = None
    time_range: tuple[int, int] | None = None
    group: str | None = None
    # The directory that holds the class directory, with a trailing slash unless it is the root.
    class_parent: str | None = None

    @property
    def name(self) -> str:
        """The file's relative path, followed by "@" and the start if there is a time range."""
        return f"{self.file}@{self.time_range[0]}" if self.time_range else self.file


@dataclass(frozen=True)
class DatasetIndex:
    """The contents of a dataset.

    Attributes:
        entries: The samples of all splits.
        class_names: The class name of each label, where the dataset lists them.
        empty_classes: An entry for each class directory that holds no file.
        other_directories: An entry for each directory beside the class directories that holds only other files.
    """

    entries: list[Entry]
    class_names: dict[str, str] = field(default_factory=dict)
    empty_classes: list[Entry] = field(default_factory=list)
    other_directories: list[Entry] = field(default_factory=list)


def list_sample_files(directory: Path) -> list[Path]:
    """Return each sample file under `directory` once, in the order of `read_dataset`.

    Raises:
        FileFormatError: If there is none, or the files and label tables are inconsistent.
    """
    entries = discover_samples(open_storage(directory), directory).entries
    return list(dict.fromkeys(directory / entry.file for entry in entries))


def discover_samples(storage: Storage, path: Path, table_path: Path | None = None) -> DatasetIndex:
    """Index the samples of every split, ordered by file name so that numbered files keep their order.

    Args:
        storage: The dataset's files.
        path: The directory or archive that `storage` was opened from.
        table_path: A label table, which takes precedence over every other source of labels.
    """
    index = _index_files(storage, path, table_path)
    users = [_USER_FILE.fullmatch(entry.file) for entry in index.entries]
    if any(entry.group is not None for entry in index.entries) or not all(users):
        return index
    entries = [replace(entry, group=user[1]) for entry, user in zip(index.entries, users, strict=True) if user]
    return replace(index, entries=entries)


def _index_files(storage: Storage, path: Path, table_path: Path | None) -> DatasetIndex:
    paths = [name for name in storage.list_entries() if not is_hidden(name)]
    names = [name for name in paths if not name.endswith("/")]
    if table_path is None and not any("/" in name for name in names):
        table_path = _find_sibling_table(path)
    files = [name for name in names if _is_sample(name) and not _is_same_file(path / name, table_path)]
    files.sort(key=lambda file: file.split("/")[::-1])
    with prefix_errors(path):
        files = _exclude_documentation(files)

    if table_path is not None:
        with table_path.open("rb") as table_file:
            labels = read_file_labels(SourceFile(str(table_path), table_file), files)
    elif not set(names).isdisjoint(map(_get_segment_table_name, files)):
        return _index_segments(storage, files, names, path)
    elif tables := [name for name in names if PurePosixPath(name).name.lower() in ("labels.csv", "labels.tsv")]:
        labels = {}
        for table in tables:
            with storage.open_file(table) as source:
                directory = table.removesuffix(PurePosixPath(table).name)
                labels |= read_file_labels(source, [file for file in files if file.startswith(directory)])
        if unlabelled_files := [file for file in files if file not in labels]:
            raise FileFormatError(f"{path}: {unlabelled_files[0]} has no labels.csv in its directory or above it")
    else:
        with prefix_errors(path):
            return _index_class_directories(files, paths)
    splits = {entry.file: entry.split for entry in _parse_directories(files)}
    rows = ((file, labels[file]) for file in files)
    return DatasetIndex([Entry(file, row.label, row.split or splits.get(file), group=row.group) for file, row in rows])


def _get_suffix(name: str) -> str:
    return "." + name.rpartition(".")[2].lower()


def _is_sample(name: str) -> bool:
    return _get_suffix(name) in _SAMPLE_SUFFIXES and not _METADATA_FILE.fullmatch(name.rpartition("/")[2])


def _is_same_file(path: Path, table_path: Path | None) -> bool:
    return table_path is not None and path.name == table_path.name and path.resolve() == table_path.resolve()


def _find_sibling_table(path: Path) -> Path | None:
    tables = (Path(f"{path.resolve()}{suffix}") for suffix in (".csv", "_labels.csv"))
    return next((table for table in tables if table.is_file() and table.stat().st_size), None)


def _exclude_documentation(files: list[str]) -> list[str]:
    """Exclude text and image files that lie above directories of samples in another format."""
    if not files:
        raise FileFormatError(f"found no recordings or images ({', '.join(_SAMPLE_SUFFIXES)})")
    min_depth = min(file.count("/") for file in files)
    if nested_suffixes := {_get_suffix(file) for file in files if file.count("/") > min_depth}:
        excluded_suffixes = _DOCUMENTATION_SUFFIXES - nested_suffixes
        files = [file for file in files if _get_suffix(file) not in excluded_suffixes]
    examples = {_get_suffix(file) in IMAGE_SUFFIXES: file for file in files}
    if len(examples) > 1:
        raise FileFormatError(f"found both recordings ({examples[False]}) and images ({examples[True]}); keep one kind")
    return files


def _parse_directories(files: Sequence[str]) -> list[Entry]:
    """Take each file's split and label from its directories, skipping directories that contain all files."""
    directories = {file: tuple(file.split("/")[:-1]) for file in files}

    def get_directory(file: str, depth: int) -> str:
        return directories[file][depth] if depth < len(directories[file]) else ""

    def create_entry(file: str, depth: int, split: str | None = None) -> Entry:
        class_parent = "".join(f"{name}/" for name in directories[file][:depth])
        return Entry(file, get_directory(file, depth) or None, split, class_parent=class_parent)

    for depth in itertools.count():
        splits = {name: parse_split(name) for name in {get_directory(file, depth) for file in files}}
        # Among other names, a single "train" is a class.
        if all(splits.values()) or {"train", "test"} <= set(splits.values()):
            entries = [
                create_entry(file, depth + 1, split) for file in files if (split := splits[get_directory(file, depth)])
            ]
            nested_splits = {parse_split(entry.label) for entry in entries if entry.label}
            if len(splits) > 1 or not nested_splits or None in nested_splits:
                return entries
        elif len(splits) > 1 or "" in splits:
            break
        elif min(splits).isdecimal() and all(len(parts) == depth + 1 for parts in directories.values()):
            break  # A single numeric leaf directory is a class.
    return [create_entry(file, depth) for file in files]


def _index_class_directories(files: list[str], paths: list[str]) -> DatasetIndex:
    """Label `files` by directory, and find the directories among `paths` that hold no sample but may be classes."""
    entries = _parse_directories(files)
    labelled_splits = {entry.split for entry in entries if entry.label is not None}
    for entry in entries:
        if entry.label is None and entry.split in labelled_splits:
            raise FileFormatError(f"{entry.file} is in no class directory; move it into one, or out of the dataset")
    splits = {entry.class_parent or "": entry.split for entry in entries if entry.label is not None}
    sampled_directories = {(entry.class_parent, entry.label) for entry in entries}
    holds_files: dict[Entry, bool] = {}
    for (parent, split), name in itertools.product(splits.items(), paths):
        label, slash, _ = name.removeprefix(parent).partition("/")
        if name.startswith(parent) and label and slash and (parent, label) not in sampled_directories:
            directory = Entry(parent + label, label, split)
            holds_files[directory] = holds_files.get(directory, False) or not name.endswith("/")
    if all(parse_number(label) is not None for _, label in sampled_directories if label is not None):
        # Numbers are their own indices, so a directory with another name is no class and shifts none.
        return DatasetIndex(entries, empty_classes=[entry for entry in holds_files if str(entry.label).isdecimal()])
    empty_classes = [directory for directory, has_files in holds_files.items() if not has_files]
    other_directories = [directory for directory, has_files in holds_files.items() if has_files]
    return DatasetIndex(entries, empty_classes=empty_classes, other_directories=other_directories)


def _get_segment_table_name(file: str) -> str:
    return f"{file.rpartition('.')[0]}_labels.csv"


def _index_segments(storage: Storage, files: list[str], names: list[str], path: Path) -> DatasetIndex:
    """Index long recordings that each have a table of labelled time ranges, as DVS128 Gesture is distributed."""
    splits: dict[str, str | None] = {}
    class_names = {}
    for name in names:
        if match := re.fullmatch(r"(.*/)?trials_to_(train|test)\.txt", name):
            with storage.open_file(name) as source, prefix_errors(source.name):
                trials = [(match[1] or "") + trial for trial in source.file.read().decode("utf-8-sig").split()]
                if missing_files := set(trials) - set(files):
                    raise FileFormatError(f"{min(missing_files)} is listed, but is not in the dataset")
            splits |= dict.fromkeys(trials, match[2])
        elif PurePosixPath(name).name == "gesture_mapping.csv":
            with storage.open_file(name) as source:
                class_names = read_class_names(source)
    splits = splits or {entry.file: entry.split for entry in _parse_directories(files)}
    entries = []
    for file in filter(splits.__contains__, files):
        if (table := _get_segment_table_name(file)) not in names:
            raise FileFormatError(f"{path}: {file} has no {table}, though other recordings have such a table")
        with storage.open_file(table) as source:
            entries += [Entry(file, label, splits[file], time_range) for label, time_range in read_segments(source)]
    return _renumber_from_zero(entries, class_names)


def _renumber_from_zero(entries: list[Entry], class_names: dict[str, str]) -> DatasetIndex:
    """DVS128 Gesture numbers its classes from 1, and the networks trained on it from 0."""
    numbers = {str(entry.label): parse_number(str(entry.label)) for entry in entries}
    if not all(number is not None and number >= 1 and number.is_integer() for number in numbers.values()):
        return DatasetIndex(entries, class_names)
    labels = {label: str(int(number or 0) - 1) for label, number in numbers.items()}
    class_count = max(map(int, labels.values()), default=-1) + 1
    check_limit("the number of classes", class_count, MAX_CLASSES, "number them from 1, or give them names")
    class_names = {str(index): class_names.get(str(index + 1), str(index + 1)) for index in range(class_count)}
    return DatasetIndex([replace(entry, label=labels[str(entry.label)]) for entry in entries], class_names)
