"""The names of a dataset's splits."""

import re
from collections.abc import Collection

from spikegate.utils import Keyword, ParameterError


def parse_split(name: str) -> str | None:
    """Return the split ("train", "val" or "test") of a name such as "Train", "valid" or "n-cars_test", if any."""
    match = re.fullmatch(r"(?:.*[-_ ])?(train|test|val)(?:ing|id|idation)?(?:[-_ ]?set)?", name.lower())
    return match[1] if match else None


def sort_splits(splits: Collection[str | None]) -> tuple[str, ...]:
    """Return the named `splits` in the order train, val, test."""
    return tuple(split for split in ("train", "val", "test") if split in splits)


def select_split(splits: Collection[str | None], requested_split: str | None) -> str | None:
    """Return `requested_split`, or else the only one of `splits`. Raise `ParameterError` if there is no such split."""
    names = sort_splits(splits)
    if requested_split is None:
        if len(names) > 1:
            message = t"the dataset has the splits {' and '.join(names)}; choose one with {Keyword('split')}"
            raise ParameterError(message, "split")
        return names[0] if names else None
    if (split := parse_split(str(requested_split))) not in names:
        hint = t"it has {' and '.join(names)}" if names else t"omit {Keyword('split')}"
        raise ParameterError(t"the dataset has no split {requested_split!r}; " + hint, "split", requested_split)
    return split
