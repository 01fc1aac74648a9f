import numpy as np
import pytest

from spikegate.inputs import as_labels, as_sample, as_samples, hash_sample
from spikegate.utils import ParameterError, SensorSizeError
from support import make_random_events


def test_as_sample_reads_structured_fields_by_name():
    events = make_random_events()
    array = np.zeros(len(events), [("y", "i2"), ("p", "?"), ("x", "i2"), ("t", "i8")])
    for name in "txyp":
        array[name] = getattr(events, name)
    assert as_sample(array, (13, 9)) == events.with_window(events.t[0])
    with pytest.raises(SensorSizeError, match="no sensor size"):
        as_sample(array)


def test_hash_sample_ignores_time_origin_but_not_key():
    events = make_random_events()
    assert hash_sample(events) == hash_sample(make_random_events(start=1_700_000_000_000_000))
    assert len({hash_sample(events), hash_sample(events, b"key"), hash_sample(make_random_events(seed=1))}) == 3


def test_as_samples_rejects_mixed_sizes():
    with pytest.raises(ParameterError, match="one kind and size"):
        as_samples([make_random_events(), make_random_events(width=41)])


@pytest.mark.parametrize("labels", [[0], [0, 0.5], [0, -1], ["a", "b"]])
def test_as_labels_rejects_invalid_class_indices(labels):
    with pytest.raises(ParameterError, match="label"):
        as_labels(labels, 2)
