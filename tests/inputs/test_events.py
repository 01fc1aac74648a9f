import pickle

import numpy as np
import pytest

from spikegate.alleviators import BackgroundActivityFilter
from spikegate.inputs import COLUMN_DTYPES, Events
from spikegate.utils import LimitError, ParameterError
from support.camera_files import generate_events, to_rows

FIELDS = {"t": [5, 7, 9], "x": [0, 6, 2], "y": [2, 0, 1], "p": [1, 0, 1], "width": 7, "height": 3}


@pytest.mark.parametrize("p", [[True, False, True], [1, -1, 1], [1.0, 0.0, 1.0]])
def test_events_normalize_polarity(p):
    assert Events(**FIELDS | {"p": p}) == Events(**FIELDS)


@pytest.mark.parametrize(
    ("change", "parameter", "message"),
    [
        ({"p": [0, 2, 1]}, "p", "p must be from"),
        ({"p": [0, -1, 1]}, "p", "mixes -1 and 0"),
        ({"width": 3, "height": 7}, "x", "x must be from 0 to 2"),
        ({"y": [0, -1, 0]}, "y", "y must be from"),
        ({"t": [0.001, 0.002, 0.003]}, "t", "integer microseconds"),
        ({"t": [0, np.nan, 1]}, "t", "must contain integers"),
        ({"t": [0, np.inf, 1]}, "t", "t must be from"),
        ({"t": [1, 2]}, None, "equal length"),
        ({"x": ["a", "b", "c"]}, "x", "must contain numbers"),
        ({"width": 100_000}, "width", "4096"),
        ({"start": 6}, "start", "outside the window"),
        ({"start": 0, "duration": 9}, "duration", "outside the window"),
    ],
)
def test_events_reject_invalid_fields(change, parameter, message):
    with pytest.raises(ParameterError, match=message) as error_info:
        Events(**FIELDS | change)
    assert error_info.value.parameter == parameter


def test_events_are_sorted_stably():
    events = Events(t=[3, 1] * 50, x=range(100), y=[0] * 100, p=[0] * 100, width=100, height=1)
    assert events.x.tolist() == [*range(1, 100, 2), *range(0, 100, 2)]


def test_events_are_immutable():
    x = np.array(FIELDS["x"], np.int32)
    events = Events(**FIELDS | {"x": x})
    x[0] = 3
    assert events.x[0] == 0
    for instance in (events, pickle.loads(pickle.dumps(events))):
        with pytest.raises(ValueError, match="read-only"):
            instance.x[0] = 1
        with pytest.raises(AttributeError):
            instance.width = 9


def test_select_preserves_window_and_dtypes_when_empty():
    empty = Events(**FIELDS).select(np.zeros(3, bool))
    assert (len(empty), empty.start, empty.duration) == (0, 5, 5)
    assert tuple(column.dtype for column in empty.columns) == COLUMN_DTYPES
    assert empty.pixel_counts().shape == (3, 7)


def test_replace_columns_preserves_other_fields():
    fields = FIELDS | {"start": 0, "duration": 20}
    replaced = Events(**fields).replace_columns(x=np.int32([1, 1, 1]))
    assert replaced == Events(**fields | {"x": [1, 1, 1]})
    assert not replaced.x.flags.writeable


def test_consecutive_windows_partition_recording():
    events = generate_events()
    windows = [events.window(start, 10_000) for start in range(0, 100_000, 10_000)]
    assert [row for window in windows for row in to_rows(window)] == to_rows(events)


def test_with_added_merges_in_time_order():
    assert Events(**FIELDS).with_added(t=[6], x=[1], y=[1], p=[0]).t.tolist() == [5, 6, 7, 9]


def test_with_added_rejects_events_outside_window():
    with pytest.raises(ParameterError, match="outside the window"):
        Events(**FIELDS).with_added(t=[10], x=[1], y=[1], p=[0])


def test_from_frames_checks_event_limit_before_allocating():
    with pytest.raises(LimitError, match="number of events"):
        Events.from_frames(np.full((1, 2, 2, 2), 10**8), step="1ms")


def test_start_inferred_lasts_until_a_window_is_set():
    columns = {"t": [5, 9], "x": [0, 1], "width": 2}
    events = Events(**columns)
    derived = (
        events.select(events.t > 5),
        events.with_added(t=[6], x=[0]),
        events.replace_columns(x=events.y),
        BackgroundActivityFilter()(events),
        pickle.loads(pickle.dumps(events)),
    )
    assert all(recording.start_inferred for recording in (events, *derived))
    explicit = Events(**columns, start=5), events.window(5, 5), events.with_window(5)
    assert all(not recording.start_inferred and recording == events for recording in explicit)


@pytest.mark.parametrize(
    ("field", "value"), [("p", 1), ("t", 5), ("t", -5), ("p", -1), ("p", 256), ("x", 13), ("y", -1), ("y", 2**32)]
)
@pytest.mark.parametrize("index", [0, 1024, 2499])
def test_from_structured_matches_constructor_for_long_arrays(field, value, index):
    counter = np.arange(2500)
    columns = {"t": 10 * counter + 7, "x": counter % 13, "y": counter % 9, "p": counter % 2}
    columns[field][index] = value
    records = np.rec.fromarrays(list(columns.values()), names=list(columns))
    try:
        expected = Events(**columns, width=13, height=9)
    except ParameterError as error:
        with pytest.raises(type(error), match=f"^{error.parameter} "):
            Events.from_structured(records, width=13, height=9)
    else:
        events = Events.from_structured(records, width=13, height=9)
        assert (events, events.start_inferred) == (expected, True)
