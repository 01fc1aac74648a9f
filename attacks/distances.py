"""The size of a perturbation."""

from typing import Any

import numpy as np

from spikegate.attacks.event_matching import match_events
from spikegate.inputs import Events


def compute_perturbation_size(clean: Any, attacked: Any) -> float:
    """Return the fraction of events changed between two recordings, or the L∞ distance between two images."""
    if not isinstance(clean, Events):
        return float(np.abs(attacked - clean).max())
    return count_changed_events(clean, attacked) / max(len(clean), 1)


def count_changed_events(clean: Events, attacked: Events) -> int:
    """Return the number of insertions plus deletions that turn `clean` into `attacked`. A move is one of each."""
    return len(clean) + len(attacked) - 2 * int(np.count_nonzero(match_events(clean, attacked, one_to_one=True)))
