import numpy as np

from spikegate.classifiers import FunctionClassifier
from spikegate.evaluation import SampleSet
from spikegate.evaluation.execution.budgeted_runner import run_rounds
from spikegate.evaluation.execution.query_budget import QueryBudget
from support import make_random_events


def test_run_rounds_stops_every_trial_at_same_sample_within_limit():
    model, budget = FunctionClassifier(lambda batch: [0] * len(batch)), QueryBudget(2500)
    dataset = SampleSet.from_model(model, [make_random_events(seed) for seed in range(40)], None)

    def create_function(queries_per_sample):
        return lambda chunk, rng: budget.record_queries(queries_per_sample * len(chunk)) or len(chunk)

    functions = {"cheap": create_function(1), "over limit": create_function(500), "expensive": create_function(9)}
    results = run_rounds(functions, dataset, budget, 205, np.random.default_rng(0))
    assert {name: sum(sizes) for name, sizes in results.items()} == {"cheap": 20, "expensive": 20}
    assert budget.query_count <= 205
