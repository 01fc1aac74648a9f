"""Splits samples or footage into disjoint sets for training, tuning and evaluation."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from spikegate.calibration.config import CalibrationConfig
from spikegate.classifiers import NO_DECISION
from spikegate.evaluation import (
    MIN_SAMPLES,
    JobExecutor,
    SampleSet,
    Suite,
    SuiteLike,
    WindowSource,
    align_classes,
    load_suite_for_footage,
    load_suite_for_samples,
    reject_footage_labels,
    select_samples,
    to_sequence,
    validate_frame_alignment,
)
from spikegate.inputs import Events, as_samples
from spikegate.utils import Keyword, ParameterError, to_microseconds

# Enough for the sweep to classify a few clean samples with each filter setting.
_QUERIES_PER_SETTING = 50


@dataclass(frozen=True)
class InputData:
    """The data arguments of `calibrate`, as the user passed them."""

    samples: Any
    labels: ArrayLike | None = None
    evaluation: Any = None
    evaluation_labels: ArrayLike | None = None
    class_names: Sequence[str] | None = None
    groups: ArrayLike | None = None
    evaluation_groups: ArrayLike | None = None


@dataclass(frozen=True)
class DataSplits:
    """The samples of a calibration.

    Args:
        all_samples: The set that was split. It excludes separately supplied evaluation samples.
        training: For the scorer, the detector and the hardened model.
        tuning: For the threshold and the policy.
        evaluation: For the report.
        class_names: The user's class names, or else the dataset's.
        alarm_windows: For footage, the windows of every time block that neither training nor evaluation uses.

    Raises:
        ParameterError: If the training split has fewer than two classes.
    """

    all_samples: SampleSet
    training: SampleSet
    tuning: SampleSet
    evaluation: SampleSet
    class_names: Sequence[str] | None = None
    alarm_windows: Iterable[Events] = ()

    def __post_init__(self) -> None:
        if len(set(self.training.select_usable().labels.tolist())) < 2:
            raise ParameterError("calibration needs samples of at least two classes", "samples")


def split_data(
    data: InputData, suite: SuiteLike, config: CalibrationConfig, executor: JobExecutor
) -> tuple[DataSplits, Suite]:
    """Sample the data, query the executor's model once for each sample, and split the result.

    Returns:
        The splits, and `suite` loaded for their kind of input.

    Raises:
        ParameterError: If the data is insufficient, or does not match the suite or `config`.
        ModelError: If the model's predictions contradict the labels.
    """
    if config.window is not None:
        reject_footage_labels(data.labels, data.evaluation_labels)
        if data.groups is not None or data.evaluation_groups is not None:
            raise ParameterError(t"footage is split by time, so it takes no {Keyword('groups')}", "groups")
        return _split_footage(data, config.window, load_suite_for_footage(suite), config, executor)
    samples = to_sequence(data.samples)
    names = getattr(samples, "class_names", None) if data.class_names is None else data.class_names
    samples, labels = align_classes(samples, data.labels, names)
    evaluation, evaluation_labels = align_classes(data.evaluation, data.evaluation_labels, names)
    suite = load_suite_for_samples(suite, samples)
    data = InputData(samples, labels, evaluation, evaluation_labels, names, data.groups, data.evaluation_groups)
    return _split_samples(data, suite, config, executor), suite


def _split_samples(data: InputData, suite: Suite, config: CalibrationConfig, executor: JobExecutor) -> DataSplits:
    max_count, max_evaluation_count = _compute_sample_limits(suite, executor, data.evaluation is not None)
    model, rng, held_out = executor.gateway.model, executor.create_rng("samples"), None
    selection = select_samples(data.samples, data.labels, max_count, rng, groups=data.groups)
    if data.evaluation is not None:
        rng, groups = executor.create_rng("evaluation samples"), data.evaluation_groups
        held_out = select_samples(
            data.evaluation, data.evaluation_labels, max_evaluation_count, rng, selection.samples, groups
        )
        _check_disjoint_groups(selection.groups, held_out.groups)
    _check_samples(selection.samples, held_out.samples if held_out else None)
    all_samples = SampleSet.from_model(model, selection.samples, selection.labels, groups=selection.groups)
    validate_frame_alignment(executor, all_samples)
    training, tuning, evaluation = _partition_samples(all_samples, config.false_alarm_rate, held_out is None)
    if held_out is not None:
        evaluation = SampleSet.from_model(model, held_out.samples, held_out.labels, groups=held_out.groups)
    return DataSplits(all_samples, training, tuning, evaluation, data.class_names)


def _check_disjoint_groups(groups: NDArray[np.str_] | None, evaluation_groups: NDArray[np.str_] | None) -> None:
    if (
        groups is not None
        and evaluation_groups is not None
        and (shared := np.intersect1d(groups, evaluation_groups).tolist())
    ):
        raise ParameterError(
            f"{len(shared)} groups, such as {shared[0]!r}, are in both samples and evaluation, which would overstate "
            "the results; keep each group in one of them",
            "evaluation",
        )


def _split_footage(
    data: InputData, window: str, suite: Suite, config: CalibrationConfig, executor: JobExecutor
) -> tuple[DataSplits, Suite]:
    source, model, false_alarm_rate = (
        WindowSource(data.samples, window),
        executor.gateway.model,
        config.false_alarm_rate,
    )
    held_out_source = None if data.evaluation is None else WindowSource(data.evaluation, window)
    if config.alarms_per_hour is not None:
        false_alarm_rate = min(false_alarm_rate, config.alarms_per_hour * source.duration / to_microseconds("1h"))
        if not source.is_repeatable:
            raise ParameterError(
                t"{Keyword('alarms_per_hour')} reads the footage twice, which an iterator does not allow; "
                t"pass a path, a list, or a function that returns the packets",
                "samples",
            )
    max_count, max_evaluation_count = _compute_sample_limits(suite, executor, held_out_source is not None)
    sampled, held_out = source.sample_windows(max_count, executor.create_rng("samples")), None
    if held_out_source is not None:
        rng = executor.create_rng("evaluation samples")
        held_out = held_out_source.sample_windows(max_evaluation_count, rng, sampled.windows).windows
    _check_samples(as_samples(sampled.windows), held_out)
    suite = suite.restrict_to_sample(sampled.windows[0])
    all_samples = SampleSet.from_model(model, sampled.windows, None, is_footage=True)
    all_samples = replace(all_samples, block_indices=sampled.block_indices)
    training, tuning, evaluation = _partition_samples(all_samples, false_alarm_rate, held_out is None)
    used_blocks = {
        int(i) for part in (training, evaluation) if part.block_indices is not None for i in part.block_indices
    }
    if held_out is not None:
        evaluation = SampleSet.from_model(model, held_out, None, is_footage=True)
    alarm_windows = source.read_other_blocks(used_blocks, sampled.block_length)
    return DataSplits(all_samples, training, tuning, evaluation, data.class_names, alarm_windows), suite


def _compute_sample_limits(suite: Suite, executor: JobExecutor, has_evaluation_data: bool) -> tuple[int, int]:
    """Return the largest number of calibration samples, and of separately supplied evaluation samples."""
    max_count, max_queries = suite.samples.most, executor.config.max_queries
    if max_queries is None:
        return max_count, max_count
    min_queries = _QUERIES_PER_SETTING * sum(len(grid.settings) for grid in suite.filters)
    if max_queries < min_queries:
        raise ParameterError(
            f"max_queries is {max_queries:,}, but this suite's filter grid needs {min_queries:,}; list fewer settings",
            "max_queries",
            max_queries,
        )
    total_count = executor.budget.clamp_to_quota("predictions", 2 * max_count)
    evaluation_count = total_count // 6 if has_evaluation_data else 0
    return min(max_count, total_count - evaluation_count), min(max_count, evaluation_count)


def _check_samples(samples: list[Any], held_out: list[Any] | None) -> None:
    if len(samples) < MIN_SAMPLES:
        raise ParameterError(
            f"calibration needs at least {MIN_SAMPLES} distinct samples, and several hundred for good results; "
            f"got {len(samples)}",
            "samples",
        )
    if held_out is not None:
        if not held_out:
            raise ParameterError("every evaluation sample is also a calibration sample; pass other ones", "evaluation")
        as_samples([samples[0], held_out[0]])  # Raises unless both have the same kind and size.


def _partition_samples(dataset: SampleSet, false_alarm_rate: float, with_evaluation: bool) -> list[SampleSet]:
    """Return the training, tuning and evaluation splits."""
    evaluation_count = round(0.15 * len(dataset)) if with_evaluation else 0
    # A conformal threshold needs this many samples to support the rate.
    conformal_count = math.ceil(1 / false_alarm_rate) - 1
    tuning_count = max(round(0.25 * len(dataset)), min(conformal_count, round(0.4 * len(dataset))))
    boundaries = np.cumsum([len(dataset) - tuning_count - evaluation_count, tuning_count])
    if dataset.block_indices is None and dataset.groups is None:
        return [dataset[indices] for indices in np.split(np.arange(len(dataset)), boundaries)]
    split_indices = _assign_blocks(dataset, boundaries / len(dataset), 3 if with_evaluation else 2)
    return [dataset[np.flatnonzero(split_indices == index)] for index in range(3)]


def _assign_blocks(dataset: SampleSet, boundaries: NDArray[np.float64], split_count: int) -> NDArray[np.int64]:
    """Return each sample's split index. Groups and time blocks stay whole; idle blocks are distributed separately."""
    block_ids = dataset.block_indices if dataset.groups is None else dataset.groups
    assert block_ids is not None
    _, first_windows, blocks = np.unique(block_ids, return_index=True, return_inverse=True)
    is_active = dataset.labels != NO_DECISION
    active_counts = np.bincount(blocks, is_active if dataset.idle_mask is None else is_active & ~dataset.idle_mask)
    # The windows are in random order, so ordering the blocks by their first window shuffles them.
    order = np.argsort(first_windows)
    active, idle = order[active_counts[order] > 0], order[active_counts[order] == 0]
    if len(active) < split_count and dataset.groups is not None:
        raise ParameterError(
            t"the samples have {len(active)} groups, but each of the {split_count} splits needs its own; add groups, "
            t"or pass one group per sample as {Keyword('groups')} to split them at random",
            "groups",
        )
    if len(active) < split_count:
        raise ParameterError(
            f"only {len(active)} of the footage's {len(order)} time blocks contain a non-idle window with a predicted "
            f"label; at least {split_count} are required, one for each split. Provide footage with more activity",
            "samples",
        )
    split_indices = np.zeros(len(order), np.int64)
    for members, weights in ((active, active_counts[active]), (idle, np.bincount(blocks)[idle])):
        split_indices[members] = np.searchsorted(boundaries, (np.cumsum(weights) - weights / 2) / max(weights.sum(), 1))
    for split_index in range(split_count):
        if not np.any(split_indices[active] == split_index):
            largest_split = np.bincount(split_indices[active]).argmax()
            split_indices[active[split_indices[active] == largest_split][-1]] = split_index
    return split_indices[blocks]
