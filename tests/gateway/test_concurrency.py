import itertools
import threading

import pytest

from spikegate.gateway.concurrency import map_in_threads
from spikegate.utils import ParameterError

TIMEOUT = 30


def test_map_in_threads_keeps_order_when_later_item_finishes_first():
    second_finished = threading.Event()

    def wait_for_second(index):
        assert index or second_finished.wait(TIMEOUT)
        second_finished.set()
        return index

    assert list(map_in_threads(wait_for_second, range(50), 2)) == list(range(50))


def test_map_in_threads_yields_result_while_source_blocks():
    result_received = threading.Event()

    def generate_items():
        yield 1
        yield result_received.wait(TIMEOUT)

    results = map_in_threads(str, generate_items(), 2)
    assert next(results) == "1"
    result_received.set()
    assert list(results) == ["True"]


def test_map_in_threads_bounds_read_ahead_and_stops_threads_on_close():
    counter, previous_threads = itertools.count(), set(threading.enumerate())
    results = map_in_threads(str, counter, 2)
    assert next(results) == "0"
    threads = set(threading.enumerate()) - previous_threads
    results.close()
    for thread in threads:
        thread.join(TIMEOUT)
        assert not thread.is_alive()
    assert next(counter) <= 4


@pytest.mark.parametrize("workers", [1, 3])
@pytest.mark.parametrize("fails_in_source", [False, True])
def test_map_in_threads_raises_error_after_earlier_results(workers, fails_in_source):
    items = (12 // divisor for divisor in (1, 3, 0, 2)) if fails_in_source else [12, 4, 0, 6]
    results = map_in_threads(lambda item: 12 // item, items, workers)
    assert [next(results), next(results)] == [1, 3]
    with pytest.raises(ZeroDivisionError):
        next(results)


@pytest.mark.parametrize("workers", [1, 2])
def test_map_in_threads_does_not_end_silently_on_stop_iteration(workers):
    with pytest.raises(RuntimeError, match="StopIteration"):
        list(map_in_threads(next, [iter([1]), iter([])], workers))


@pytest.mark.parametrize("workers", [0, 1.5, None, 1000])
def test_map_in_threads_rejects_invalid_workers(workers):
    with pytest.raises(ParameterError, match="workers must"):
        map_in_threads(str, [], workers)
