"""Time the certified classifier of the bundle that nmnist.py saved, beside dv-processing's BAF.

python -m benchmarks.certified_speed
"""

from benchmarks.reference_models import RESULTS_DIRECTORY, read_nmnist
from benchmarks.speed.baselines import build_dv_workload
from benchmarks.speed.timing import time_workloads
from spikegate import Gateway


def main() -> None:
    classifier = Gateway.load(RESULTS_DIRECTORY / "nmnist-reference.spikegate", None).calibrated.certified
    recordings = list(read_nmnist("test"))
    timing, baseline = time_workloads((classifier.certify, recordings), build_dv_workload(recordings), seconds=3)
    print(f"median / p99 in ms: certify {timing}; BAF {baseline}; ratio {timing.median / baseline.median:.2f}")


if __name__ == "__main__":
    main()
