"""The person or camera that each sample of a dataset comes from."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from spikegate.inputs.datasets.classes import normalize_name, to_text
from spikegate.inputs.limits import check_limit

# The names of a column or an array that holds groups, in order of preference.
GROUP_WORDS = ("group", "subject", "person", "participant", "speaker", "user", "camera")
# Every element of a string array is as large as the longest.
_MAX_NAME_LENGTH = 100


def name_groups(values: Iterable[object]) -> NDArray[np.str_]:
    """Return `values` as text, with the first spelling of each group, so that "Ann" and "ann" are never separated."""
    texts = list(map(to_text, values))
    first_spellings: dict[str, str] = {}
    spellings = {text: first_spellings.setdefault(normalize_name(text), text) for text in dict.fromkeys(texts)}
    longest = max(map(len, spellings), default=0)
    check_limit("the length of a group's name", longest, _MAX_NAME_LENGTH, "use an identifier")
    return np.array([spellings[text] for text in texts], np.str_)
