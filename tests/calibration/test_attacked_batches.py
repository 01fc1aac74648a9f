from dataclasses import replace

import numpy as np

from spikegate import Gateway
from spikegate.attacks import Noise, SparseGradient, Target
from spikegate.calibration import attacked_batches
from spikegate.calibration.attacked_batches import AttackPlan, BatchSpec
from spikegate.classifiers import FunctionClassifier
from spikegate.evaluation import ExecutionConfig, JobExecutor, QueryBudget, SampleSet
from support import make_random_events

MODEL = FunctionClassifier(lambda batch: [0] * len(batch))
TRAINING = SampleSet.from_model(MODEL, [make_random_events(seed, count=500) for seed in range(4)], None)
BATCHES = [BatchSpec(f"noise {index}", Noise(1), np.array([index, index + 1]), index) for index in range(3)]
PLAN = AttackPlan(Target(MODEL, TRAINING.samples), TRAINING, QueryBudget(), [BATCHES])


def test_parallel_batches_fit_size_limit_with_gradient_attacks_first(monkeypatch):
    monkeypatch.setattr(attacked_batches, "_MAX_RETAINED_SIZE", 2500)
    plan = replace(PLAN, batches_by_attack=[BATCHES, [BatchSpec("gradient", SparseGradient(), np.arange(2), 0)]])
    assert [batch.job_id for batch in plan.select_parallel_batches()] == ["gradient", "noise 0"]
    assert replace(plan, budget=QueryBudget(2000)).select_parallel_batches() == []


def test_batch_is_same_as_separate_job_and_on_demand():
    results = {"noise 1": PLAN.run_attack(BATCHES[1])}
    mixed, on_demand = list(PLAN.generate_batches(results)), list(PLAN.generate_batches({}))
    assert mixed[1].result is results["noise 1"]
    assert [batch.result.samples for batch in mixed] == [batch.result.samples for batch in on_demand]


def test_generate_batches_stops_at_detector_quota():
    executor = JobExecutor(ExecutionConfig(max_queries=2000), Gateway(MODEL, "direct"))
    plan = AttackPlan(Target(executor.gateway, TRAINING.samples), TRAINING, executor.budget, [BATCHES * 50] * 2)
    batch_count = len(list(plan.generate_batches({})))
    assert 2 * batch_count == executor.budget.query_count == executor.budget.get_quota("detector")
