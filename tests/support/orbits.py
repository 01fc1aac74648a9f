"""Recordings of a spot that circles, whose class is only its direction."""

import numpy as np

from spikegate import Events


def generate_orbits(count, *, has_random_pose=True, seed=0):
    """Return recordings and labels. Without a random pose, every orbit has the same centre and starting angle."""
    rng, labels, recordings = np.random.default_rng(seed), np.arange(count) % 2, []
    for label in labels:
        t = np.sort(rng.integers(600, size=int(rng.uniform(1000, 4000)))) * 1000
        phase, centre = (rng.uniform(0, 2 * np.pi), rng.uniform(13, 19, 2)) if has_random_pose else (0, (16, 16))
        angles = phase + (2 * label - 1) * t / 50_000
        x, y = (
            np.rint(middle + 7 * wave(angles) + rng.normal(0, 1.2, len(t))).clip(0, 31).astype(int)
            for middle, wave in zip(centre, (np.cos, np.sin), strict=True)
        )
        recordings.append(Events(t=t, x=x, y=y, p=np.ones_like(t), width=32, height=32, start=0, duration=600_000))
    return recordings, labels
