"""Plot accuracy against attack budget in docs/budgets.svg, for a bundle from benchmarks/nmnist.py.

python benchmarks/budgets.py [reference | nir]
"""

import sys
from functools import partial

import matplotlib.pyplot as plt
import numpy as np
from reference_models import MODEL_LOADERS, RESULTS_DIRECTORY, read_nmnist

from spikegate import Events, Gateway
from spikegate.attacks import Blend, GatewayAware, QuerySearch, SparseGradient

BUDGETS = 0.025, 0.05, 0.1, 0.2, 0.4


def main(model_name: str = "reference") -> None:
    model, test_set = MODEL_LOADERS[model_name](), read_nmnist("test")
    gateway = Gateway.load(RESULTS_DIRECTORY / f"nmnist-{model_name}.spikegate", model)
    direct_gateway = Gateway(model, "direct")
    curves = {
        "gateway, sparse gradient (unaware)": (gateway, SparseGradient),
        "gateway, query search (verdicts and scores)": (gateway, partial(QuerySearch, queries=100)),
        "gateway, Blend (unaware)": (gateway, Blend),
        "gateway, gateway-aware (knows everything)": (gateway, GatewayAware),
        "bare model, the same attacker": (direct_gateway, GatewayAware),
    }

    def compute_accuracy(target: Gateway, recordings: list[Events]) -> float:
        return 100 * float(np.mean([verdict.label for verdict in target.classify(recordings)] == test_set.labels))

    _, axes = plt.subplots(figsize=(7.5, 4), layout="constrained")
    print(f"{'budget':46}", *(f"{budget:6.1%}" for budget in (0, *BUDGETS)))
    for title, (target, create_attack) in curves.items():
        attacked_batches = (create_attack(budget)(target, test_set, test_set.labels).samples for budget in BUDGETS)
        curve = [
            compute_accuracy(target, list(test_set)),
            *(compute_accuracy(target, recordings) for recordings in attacked_batches),
        ]
        print(f"{title:46}", *(f"{value:6.0f}" for value in curve), flush=True)
        axes.plot(100 * np.array([0, *BUDGETS]), curve, marker="o", label=title)
    axes.axhline(100 / len(test_set.class_names), color="grey", linestyle=":", label="chance")
    axes.set(xlabel="events inserted or deleted (% of the recording)", ylabel="correct (%)", ylim=(-2, 102))
    axes.legend(fontsize=8, loc="upper center", bbox_to_anchor=(0.5, -0.15), ncols=2, frameon=False)
    plt.savefig("docs/budgets.svg", metadata={"Date": None})


if __name__ == "__main__":
    main(*sys.argv[1:])
