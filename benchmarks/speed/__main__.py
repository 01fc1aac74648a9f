"""Print the tables of docs/speed.md. It needs SPIKEGATE_DATA, the benchmarks extra and a calibrated N-MNIST bundle."""

import argparse
from pathlib import Path

from benchmarks.reference_models import RESULTS_DIRECTORY
from benchmarks.speed import kernels, processes, readers, serving, streams

SECTIONS = {
    "guard": kernels.benchmark_guard,
    "gateway": serving.benchmark_gateway,
    "streams": streams.benchmark_streams,
    "filters": kernels.benchmark_filters,
    "binning": kernels.benchmark_binning,
    "median": kernels.benchmark_median,
    "growth": serving.benchmark_scaling,
    "readers": readers.benchmark_readers,
    "commands": processes.benchmark_commands,
    "calibration": processes.benchmark_calibration,
}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.speed", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SECTIONS, help="default: all but calibration, which takes minutes")
    parser.add_argument("--bundle", type=Path, default=RESULTS_DIRECTORY / "nmnist-reference.spikegate")
    options = parser.parse_args()
    if not options.bundle.exists():
        parser.error(f"--bundle {options.bundle} does not exist; create it with `python benchmarks/nmnist.py`")
    for name in options.only or [name for name in SECTIONS if name != "calibration"]:
        for table in SECTIONS[name](options.bundle):
            print(table, end="\n\n", flush=True)


if __name__ == "__main__":
    main()
