"""Equivalent operations in other libraries. Input is converted to each library's container before timing."""

from collections.abc import Sequence
from datetime import timedelta
from functools import cache
from types import ModuleType
from typing import Any

import numpy as np

from benchmarks.speed.timing import Workload
from spikegate import Events


def build_dv_workload(recordings: Sequence[Events]) -> Workload:
    """Return dv-processing's background activity filter and its inputs."""
    import dv_processing as dv

    sensor = recordings[0].width, recordings[0].height

    def apply_filter(store: Any) -> object:
        baf = dv.noise.BackgroundActivityNoiseFilter(sensor, timedelta(milliseconds=5))
        baf.accept(store)
        return baf.generateEvents()

    return apply_filter, [_to_event_store(dv, events) for events in recordings]


def build_tonic_mask_workload(recordings: Sequence[Events], threshold: int) -> Workload:
    """Return Tonic's hot pixel filter and its inputs. It takes `threshold` as a frequency."""
    from tonic.transforms import DropPixel

    frequency = (threshold + 0.5) / (recordings[0].duration / 1e6)
    return lambda array: DropPixel(hot_pixel_frequency=frequency)(array), list(map(_to_structured_array, recordings))


def build_tonic_binning_workload(recordings: Sequence[Events], steps: int) -> Workload:
    """Return Tonic's binning transform and its inputs."""
    from tonic.transforms import ToFrame

    transform = ToFrame((recordings[0].width, recordings[0].height, 2), n_time_bins=steps)
    return transform, list(map(_to_structured_array, recordings))


def build_spikingjelly_workload(recordings: Sequence[Events], steps: int) -> Workload:
    """Return SpikingJelly's binning by event count and its inputs."""
    from spikingjelly.datasets.utils import integrate_events_by_fixed_frames_number

    def integrate_events(columns: dict[str, Any]) -> object:
        return integrate_events_by_fixed_frames_number(columns, "number", steps, height, width)

    height, width = recordings[0].height, recordings[0].width
    return integrate_events, [dict(zip("txyp", events.columns, strict=True)) for events in recordings]


def build_art_workload(batches: Sequence[Any], size: int) -> Workload:
    """Return ART's median filter and its inputs."""
    from art.defences.preprocessor import SpatialSmoothing

    return SpatialSmoothing(size, channels_first=True), batches


def _to_structured_array(events: Events) -> Any:
    fields = [("x", np.int16), ("y", np.int16), ("t", np.int64), ("p", bool)]
    return np.asarray(np.rec.fromarrays([events.x, events.y, events.t, events.p], fields))


@cache
def _to_event_store(dv: ModuleType, events: Events) -> Any:
    store = dv.EventStore()
    for t, x, y, p in zip(*(getattr(events, name).tolist() for name in "txyp"), strict=True):
        store.push_back(t, x, y, bool(p))
    return store
