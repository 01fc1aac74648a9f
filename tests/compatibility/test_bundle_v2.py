"""Format 2 bundles with a certified classifier must give the same proofs in every later release."""

import json
from pathlib import Path

import numpy as np
import pytest

from spikegate import Gateway, read_events

DIRECTORY = Path(__file__).parent / "data/2"


@pytest.mark.parametrize("kind", ["events", "images"])
def test_stored_bundle_gives_recorded_verdict(kind):
    gateway = Gateway.load(DIRECTORY / f"{kind}.spikegate", None)
    sample = read_events(DIRECTORY / "events.npz") if kind == "events" else np.load(DIRECTORY / "images.npy")
    assert gateway(sample).as_dict() == json.loads((DIRECTORY / "verdicts.json").read_text())[kind]
    assert gateway.calibrated.filter_settings == {"mf": {"threshold": 7}}
