"""Corner, Dash and MaskAwareDash: the thesis's attacks that search for a placement of a few firing pixels."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, compress, islice, product
from typing import Annotated, Literal, NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from pydantic import Field

from spikegate.attacks.base import Labels
from spikegate.attacks.events.injection import InjectionAttack
from spikegate.attacks.events.optimization.voxel_edits import fix_frame_edges
from spikegate.attacks.events.optimization.voxel_gradients import (
    compute_voxel_gradients,
    generate_edit_batches,
    get_binning,
)
from spikegate.attacks.events.polarities import list_polarities
from spikegate.attacks.events.splicing import splice_events
from spikegate.attacks.search import Indices, Losses, ModelTracker, run_query_loop
from spikegate.attacks.target import Target
from spikegate.inputs import Events, EventStatistics
from spikegate.utils import PositiveInteger, divide_rounding_up

_MAX_PLACEMENTS = 4096


class Placement(NamedTuple):
    """A run of pixels on one row or column.

    Attributes:
        line: The index of the row or column.
        is_reversed: Whether the run is measured from the line's last pixel instead of its first.
        offset: The distance in pixels from that pixel to the start of the run.
        length: The number of pixels.
        polarity: An index into the sensor's polarities, for an attack that uses only one.
        is_column: Whether `line` is a column.
    """

    line: int
    is_reversed: bool
    offset: int = 0
    length: int = 2
    polarity: int = 0
    is_column: bool = False

    def compute_coordinates(self, recording: Events, positions: NDArray[np.int64]) -> tuple[NDArray[np.int64], ...]:
        """Return x and y of the `positions` along the run, wrapping at the edge of the sensor of `recording`."""
        line_length = recording.height if self.is_column else recording.width
        positions = (self.offset + positions) % line_length
        if self.is_reversed:
            positions = line_length - 1 - positions
        lines = np.full_like(positions, self.line)
        return (lines, positions) if self.is_column else (positions, lines)


@dataclass(frozen=True, kw_only=True)
class PlacementSearch(InjectionAttack):
    """The base class of placement searches. If none succeeds, the result is the one with the lowest margin.

    Args:
        queries: The maximum number of placements tried per recording.
        step: The duration of a step, such as "1ms". By default it is derived from the data's event rate.
    """

    queries: Annotated[int, Field(ge=1, le=_MAX_PLACEMENTS)] = 200

    def perturb(self, target: Target, samples: list[Events], labels: Labels, rng: Generator) -> list[Events]:
        placements = list(islice(self._generate_placements(samples[0], target.scales), _MAX_PLACEMENTS))
        rankings = self._rank_placements(target, samples, labels, placements)
        attempted: list[set[int]] = [set() for _ in samples]
        success_counts: Counter[int] = Counter()
        choices: list[int] = []

        def propose_candidates(query_index: int, indices: Indices) -> list[Events]:
            # Every second query retries placements that succeeded on other recordings, which saves most queries.
            successful = [choice for choice, _ in success_counts.most_common()] if query_index % 2 else []
            choices.clear()
            candidates = []
            for index in indices:
                choice = next(choice for choice in chain(successful, rankings[index]) if choice not in attempted[index])
                attempted[index].add(choice)
                choices.append(choice)
                candidates.append(self._apply_placement(samples[index], target.scales, placements[choice]))
            return candidates

        def count_successes(losses: Losses) -> None:
            success_counts.update(compress(choices, losses <= 0))

        tracker = ModelTracker(target, samples, labels)
        return run_query_loop(tracker, min(self.queries, len(placements)), propose_candidates, count_successes)

    @abstractmethod
    def _generate_placements(self, recording: Events, statistics: EventStatistics) -> Iterator[Placement]:
        """Yield the placements in the default search order."""

    def _apply_placement(self, recording: Events, statistics: EventStatistics, placement: Placement) -> Events:
        x, y = placement.compute_coordinates(recording, np.arange(placement.length))
        return self._add_hot_pixels(recording, statistics, x, y)

    def _rank_placements(
        self, target: Target, samples: list[Events], labels: Labels, placements: list[Placement]
    ) -> list[Iterator[int]]:
        """Return each recording's search order, as indices into `placements`."""
        return [iter(range(len(placements))) for _ in samples]


@dataclass(frozen=True)
class Corner(PlacementSearch):
    """Make a run of pixels that starts at a corner fire in every step.

    The search tries the four corners, then longer runs, then the next row inward.

    Args:
        queries: The maximum number of placements tried per recording.
        step: The duration of a step, such as "1ms". By default it is derived from the data's event rate.
    """

    kind = "hot_pixels"

    def _generate_placements(self, recording: Events, statistics: EventStatistics) -> Iterator[Placement]:
        width = recording.width
        for rows in _generate_row_pairs(recording.height):
            for length, is_reversed, row in product(_subsample_range(min(2, width), width + 1), (False, True), rows):
                yield Placement(row, is_reversed, length=length)


@dataclass(frozen=True)
class Dash(PlacementSearch):
    """Make two adjacent pixels fire in every step.

    The search tries the four corners, then positions along the row, then the next row inward.

    Args:
        queries: The maximum number of placements tried per recording.
        step: The duration of a step, such as "1ms". By default it is derived from the data's event rate.
    """

    kind = "hot_pixels"

    def _generate_placements(self, recording: Events, statistics: EventStatistics) -> Iterator[Placement]:
        return _generate_row_placements(recording.height, recording.width // 2)


@dataclass(frozen=True)
class MaskAwareDash(PlacementSearch):
    """Make two adjacent pixels fire one polarity, and advance by two pixels before the mask filter would react.

    Args:
        th: The number of steps at each position. By default it is derived from `dwell`.
        dwell: The number of steps at each position, as a multiple of the 97th percentile of clean events per pixel.
        lines: "edges" is the thesis's search. "any" covers all rows and columns, ranked by the model's gradient.
        queries: The maximum number of placements tried per recording.
        step: The duration of a step, such as "1ms". By default it is derived from the data's event rate.
    """

    th: PositiveInteger | None = None
    dwell: Annotated[float, Field(ge=0, le=1000)] = 1.0
    lines: Literal["any", "edges"] = "any"

    kind = "structured"

    @property
    def needs_gradients(self) -> bool:  # type: ignore[override]
        return self.lines == "any"

    @property
    def knowledge(self) -> str:
        return ("model gradients and answers" if self.lines == "any" else "model answers") + ", mask filter"

    def _generate_placements(self, recording: Events, statistics: EventStatistics) -> Iterator[Placement]:
        width, height, polarities = recording.width, recording.height, range(statistics.polarity_count)
        if self.lines == "edges":
            yield from _generate_row_placements(height, width)
            return
        if recording.is_spike_train:
            # There is only one line, so the search covers more positions along it.
            for offset, is_reversed, polarity in product(_subsample_range(0, width), (False, True), polarities):
                yield Placement(0, is_reversed, offset, 2, polarity)
            return
        offset_count = max(min(_MAX_PLACEMENTS // (4 * (width + height)), 4), 1)
        stride = divide_rounding_up(4 * (width + height), _MAX_PLACEMENTS)
        for is_column, line_count, line_length in ((False, height, width), (True, width, height)):
            for line, is_reversed, polarity in product(range(0, line_count, stride), (False, True), polarities):
                for index in range(offset_count):
                    yield Placement(line, is_reversed, index * line_length // offset_count, 2, polarity, is_column)

    def _apply_placement(self, recording: Events, statistics: EventStatistics, placement: Placement) -> Events:
        times, positions = self._compute_path(recording, statistics)
        polarities = np.full(len(times), list_polarities(recording, statistics)[placement.polarity])
        return splice_events(recording, (times, *placement.compute_coordinates(recording, positions), polarities))

    def _compute_path(self, recording: Events, statistics: EventStatistics) -> tuple[NDArray[np.int64], ...]:
        """Return the time of each injected event, and its position along a placement's run."""
        times = self._compute_step_times(recording, statistics)
        dwell_steps = self.th or max(round(self.dwell * statistics.pixel_count_p97), 1)
        return np.repeat(times, 2), (2 * (np.arange(len(times)) // dwell_steps)[:, None] + np.arange(2)).ravel()

    def _rank_placements(
        self, target: Target, samples: list[Events], labels: Labels, placements: list[Placement]
    ) -> list[Iterator[int]]:
        if self.lines == "edges":
            return super()._rank_placements(target, samples, labels, placements)
        # Frames that depend only on the window give a placement the same voxels in every recording.
        binning = fix_frame_edges(get_binning(target.gradients))
        longest = max(samples, key=lambda sample: sample.duration)
        path = self._compute_path(longest, target.scales)
        # The events of one frame share one or two voxels, so a subsample estimates a placement's effect.
        times, positions = (values[:: max(len(values) // 128, 1) | 1] for values in path)
        x, y = np.stack([placement.compute_coordinates(longest, positions) for placement in placements], axis=1)
        p = list_polarities(longest, target.scales)[[placement.polarity for placement in placements]]
        voxels = binning.locate_events(longest, np.broadcast_to(times, x.shape), x, y, p[:, None])
        rankings = []
        for batch, true_labels in generate_edit_batches(samples, labels, binning, target):
            grids, recordings = [edits.grid for edits in batch], [edits.grid.clean for edits in batch]
            for gradient in compute_voxel_gradients([(target.gradients, 1.0)], grids, recordings, true_labels):
                rankings.append(iter(np.argsort(-np.append(gradient, 0)[voxels].sum(axis=1)).tolist()))
        return rankings


def _generate_row_pairs(height: int) -> Iterator[list[int]]:
    """Yield the top and bottom rows, then each next pair inward."""
    return (sorted({row, height - 1 - row}) for row in range((height + 1) // 2))


def _subsample_range(start: int, stop: int) -> range:
    """Return a non-empty range of a few dozen values at most, so that the queries span a large sensor."""
    return range(start, max(stop, start + 1), max(stop // 24, 1))


def _generate_row_placements(height: int, max_offset: int) -> Iterator[Placement]:
    for rows in _generate_row_pairs(height):
        for offset, is_reversed, row in product(_subsample_range(0, max_offset), (False, True), rows):
            yield Placement(row, is_reversed, offset)
