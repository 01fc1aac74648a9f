"""Pins the seeded random draws. A failure here means that every seeded bundle and published result changes."""

from dataclasses import replace

import numpy as np
import pytest

from spikegate import Gateway
from spikegate.attacks import Noise
from spikegate.calibration.defense_training import TRAINING_STAGE
from spikegate.calibration.policy_search.stage import EVADER_STAGE, HARMLESS_STAGE, SWEEP_STAGE
from spikegate.classifiers import FunctionClassifier
from spikegate.evaluation import ExecutionConfig, JobExecutor, Outcome, RouteEvaluator, RouteSpec, SampleSet
from spikegate.evaluation.examples import EXAMPLES_STAGE
from spikegate.evaluation.execution.trial_runner import ChunkedTrialRunner
from spikegate.evaluation.request import SURROGATE_STAGE
from spikegate.evaluation.suite_run import EVALUATION_STAGE

GATEWAY = Gateway(FunctionClassifier(lambda batch: [0] * len(batch)), "direct")


@pytest.mark.parametrize(
    ("stage", "expected"),
    [
        (TRAINING_STAGE, 61903),
        (SWEEP_STAGE, 142108),
        (HARMLESS_STAGE, 298978),
        (EVADER_STAGE, 610192),
        (EVALUATION_STAGE, 731452),
        (EXAMPLES_STAGE, 572196),
        (SURROGATE_STAGE, 723273),
    ],
)
def test_job_draws_depend_on_stage_id_but_not_description(stage, expected):
    executor, jobs = JobExecutor(ExecutionConfig(seed=0), GATEWAY), {"job": lambda rng: rng.integers(10**6)}
    assert executor.run_jobs(stage, jobs) == {"job": expected}
    assert executor.run_jobs(replace(stage, description="Another label"), jobs) == {"job": expected}


def test_trial_draws_depend_on_trial_id_and_chunk_index():
    dataset = SampleSet.from_model(GATEWAY.model, list(np.ones((150, 1, 2, 2), np.float32)), None)
    route = RouteSpec("mask", (("mf", {"threshold": 25}),))
    evaluator = RouteEvaluator(GATEWAY, None, {route: "direct"})
    trials = [
        evaluator.create_clean_trial(dataset),
        evaluator.create_attack_trial("noise magnitude=1", Noise(1), dataset),
        evaluator.create_evader_trial(route, Noise(1), dataset),
    ]

    def draw_integer(chunk, rng):
        return Outcome({}, [], rng.integers(10**6, size=1))

    runner = ChunkedTrialRunner(JobExecutor(ExecutionConfig(seed=0), GATEWAY))
    outcomes = runner.run_trials(
        EVALUATION_STAGE, {i: replace(trial, function=draw_integer) for i, trial in enumerate(trials)}
    )
    assert [outcome.sizes.tolist() for outcome in outcomes.values()] == [
        [259602, 937596],
        [184724, 851043],
        [269815, 723067],
    ]
