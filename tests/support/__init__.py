"""Helpers shared by several test directories."""

from itertools import pairwise

import numpy as np

from spikegate.inputs import Events


def make_random_events(seed=0, count=500, width=13, height=9, duration=100_000, start=0):
    """Return `count` uniformly distributed events."""
    rng = np.random.default_rng(seed)
    return Events(
        t=start + rng.integers(duration, size=count),
        x=rng.integers(width, size=count),
        y=rng.integers(height, size=count),
        p=rng.integers(2, size=count),
        width=width,
        height=height,
        start=start,
        duration=duration,
    )


def split_into_packets(recording, split_indices):
    """Yield packets as a camera does: with no declared window, and split even within one microsecond."""
    for first, end in pairwise([0, *sorted(split_indices), len(recording)]):
        t, x, y, p = (column[first:end] for column in recording.columns)
        yield Events(t=t, x=x, y=y, p=p, width=recording.width, height=recording.height)
