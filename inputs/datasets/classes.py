"""The mapping between labels, class names and class indices."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from spikegate.inputs.datasets.dataset import Dataset
from spikegate.inputs.limits import MAX_CLASSES, check_limit
from spikegate.utils import Keyword, ParameterError

type ClassOrder = Literal["numeric", "text"] | Sequence[str | int]

_NUMBER = re.compile(r"[-+]?\d+(?:[.,]\d*)?(?:[eE][-+]\d\d)?")
MISSING_VALUES = ("nan", "NaN", "NA", "N/A", "n/a", "#N/A", "NULL")


def validate_class_order(class_order: Any) -> ClassOrder:
    """Return "numeric", "text" or a tuple of distinct names, or raise `ParameterError`."""
    if isinstance(class_order, str):
        if class_order in ("numeric", "text"):
            return class_order
    elif isinstance(class_order, Sequence | np.ndarray) and len(class_order):
        names = tuple(map(to_text, class_order))
        if repeated_names := [name for name, count in Counter(names).items() if count > 1]:
            message = t"{Keyword('class_order')} lists {repeated_names[0]!r} twice; list each class once"
            raise ParameterError(message, "class_order", class_order)
        return names
    message = t"{Keyword('class_order')} must be 'numeric', 'text' or a list of class names; got {class_order!r}"
    raise ParameterError(message, "class_order", class_order)


def index_classes(
    labels: Iterable[object], class_order: ClassOrder = "numeric", display_names: Mapping[str, str] | None = None
) -> tuple[NDArray[np.int64], tuple[str, ...]]:
    """Return the class index of each label, and the name of each class index.

    Args:
        labels: Integers or names.
        class_order: As for `read_dataset`.
        display_names: The class name of each label that has one.

    Raises:
        ParameterError: If a label is invalid, or is missing from an explicit `class_order`.
    """
    texts = list(map(to_text, labels))
    names, display_names = sorted(set(texts)), display_names or {}
    if not isinstance(class_order, str):
        class_names = tuple(map(str, class_order))
        matches = _match_names([display_names.get(name, name) for name in names], class_names)
        indices = {}
        for name, match, label_match in zip(names, matches, _match_names(names, class_names), strict=True):
            if (index := label_match if match is None else match) is None:
                message = t"the class {display_names.get(name, name)!r} is not in {Keyword('class_order')}; add it"
                raise ParameterError(message, "class_order", class_order)
            indices[name] = index
        return np.array([indices[text] for text in texts], np.int64), class_names
    numbers = {name: number for name in names if (number := parse_number(name)) is not None}
    _validate_class_names(names, numbers)
    indices = {name: index for index, name in enumerate(names)}
    if len(numbers) == len(names):
        indices = {name: int(number) for name, number in numbers.items()}
        class_count = max(indices.values(), default=-1) + 1
        check_limit("the number of classes", class_count, MAX_CLASSES, "number them from 0, or give them names")
        order = list(dict.fromkeys(indices.values())) if class_order == "text" else range(class_count)
        positions = {number: position for position, number in enumerate(order)}
        indices, names = {name: positions[number] for name, number in indices.items()}, list(map(str, order))
    class_names = tuple(display_names.get(name, name) for name in names)
    return np.array([indices[text] for text in texts], np.int64), class_names


def unify_spellings(labels_by_split: Iterable[Iterable[str]]) -> dict[str, str]:
    """Map each label to the first spelling of its class.

    Labels that differ only in Unicode normalization are one class. So are labels that differ in case, unless one
    split has both, as a dataset of letters does.
    """
    splits = [sorted(set(labels)) for labels in labels_by_split]
    case_sensitive_keys = set()
    for labels in splits:
        key_counts = Counter(map(normalize_name, set(map(_compose_characters, labels))))
        case_sensitive_keys |= {key for key, count in key_counts.items() if count > 1}
    first_spellings: dict[tuple[str, str], str] = {}
    spellings = {}
    for label in (label for labels in splits for label in labels):
        key = normalize_name(label)
        exact_key = _compose_characters(label) if key in case_sensitive_keys else ""
        spellings[label] = first_spellings.setdefault((key, exact_key), label)
    return spellings


def reindex_classes(samples: Any, class_names: Sequence[str] | None) -> Any:
    """Relabel a `Dataset` by the indices in `class_names`, since another dataset may order its classes differently.

    Names match regardless of case, spacing and Unicode normalization, where that is unambiguous.

    Args:
        samples: A `Dataset`, or any other value, which is returned unchanged.
        class_names: The calibration's class names, or `None`.

    Returns:
        The relabelled dataset. It is `samples` if that is unlabelled, or if `class_names` only renames its classes.

    Raises:
        ParameterError: If its classes cannot be matched to `class_names`.
    """
    if not isinstance(samples, Dataset) or samples.labels is None or class_names is None or not len(class_names):
        return samples
    class_names = tuple(map(str, class_names))
    matches = _match_names(samples.class_names, class_names)
    if all(map(str.isdigit, samples.class_names)):
        # Plain indices match by name only if `class_names` is a permutation of indices, as in text order.
        is_permutation = set(class_names) == set(list_indices(len(class_names)))
        if None in matches or (samples.class_names == list_indices(len(matches)) and not is_permutation):
            return samples
    elif set(matches) == {None} and len(matches) == len(class_names):
        return samples
    labels = np.array([-1 if match is None else match for match in matches], np.int64)[samples.labels]
    if np.any(labels < 0):
        name = samples.class_names[samples.labels[labels.argmin()]]
        examples = ", ".join(map(repr, class_names[:5])) + (", ..." if len(class_names) > 5 else "")
        message = f"the class {name!r} is not among the calibration's ({examples}); rename or remove it"
        raise ParameterError(message, "samples", name)
    return replace(samples, labels=labels, class_names=class_names)


def to_label_vector(labels: NDArray[Any]) -> NDArray[Any]:
    """Return `[N]` labels from `[N]` or `[N, 1]` labels or `[N, C]` one-hot rows, or raise `ParameterError`."""
    if labels.ndim == 1:
        return labels
    if labels.ndim == 2 and labels.shape[1] == 1:
        return labels[:, 0]
    if labels.ndim == 2 and labels.size and np.isin(labels, (0, 1)).all() and np.all(labels.sum(axis=1) == 1):
        return labels.argmax(axis=1)
    shape = list(labels.shape[1:])
    raise ParameterError(f"a label must be a class index, a name or a one-hot row; got shape {shape}", "labels", shape)


def list_indices(count: int) -> tuple[str, ...]:
    """Return the names of `count` classes that have only indices."""
    return tuple(map(str, range(count)))


def to_text(label: object) -> str:
    """Return `label` as a string. Bytes are UTF-8."""
    return label.decode() if isinstance(label, bytes) else str(label)


def parse_number(text: str) -> float | None:
    """Return the number that `text` spells, with a decimal point or comma, if any."""
    return float(text.replace(",", ".")) if _NUMBER.fullmatch(text) else None


def normalize_name(name: str) -> str:
    """Return a key that ignores case, spacing, Unicode normalization and the spelling of a short integer."""
    if (number := parse_number(name)) is not None and number.is_integer() and abs(number) < 2**53:
        return str(int(number))
    return " ".join(_compose_characters(name.casefold()).replace("_", " ").split())


def _compose_characters(name: str) -> str:
    return unicodedata.normalize("NFC", name)


def _match_names(names: Sequence[str], class_names: Sequence[str]) -> list[int | None]:
    """Return each name's index in `class_names`: that of an equal name, or else of the only one with an equal key."""
    exact_indices = {_compose_characters(name): index for index, name in enumerate(class_names)}
    indices_by_key = defaultdict(list)
    for index, name in enumerate(class_names):
        indices_by_key[normalize_name(name)].append(index)
    key_counts = Counter(map(normalize_name, names))

    def find_index(name: str) -> int | None:
        candidates = indices_by_key[key := normalize_name(name)]
        is_unambiguous = len(candidates) == 1 and (key_counts[key] == 1 or key.isdigit())
        return exact_indices.get(_compose_characters(name), candidates[0] if is_unambiguous else None)

    return list(map(find_index, names))


def _validate_class_names(names: list[str], numbers: dict[str, float]) -> None:
    """Reject labels that would silently shift the class indices."""
    for name in names:
        if name in MISSING_VALUES or (name in numbers and not (numbers[name] >= 0 and numbers[name].is_integer())):
            raise ParameterError(f"the label {name!r} is neither a class index from 0 nor a name", "labels", name)
    non_numeric_names = [name for name in names if name not in numbers]
    if 0 < len(non_numeric_names) <= len(numbers) / 2:
        name = non_numeric_names[0]
        raise ParameterError(
            f"the classes are numbers, except {name!r}; remove it, or name every class", "labels", name
        )
