"""Measure the CPU time of `spikegate --help` and of one `spikegate classify`, each from a cold process.

Usage: python -m benchmarks.startup BUNDLE RECORDING MODEL [DIRECTORY...]

Each DIRECTORY holds another version of the package, which is measured in alternation with the installed one.
"""

import os
import resource
import subprocess
import sys
from statistics import median

_RUN_COUNT = 5


def measure_cpu_seconds(arguments: list[str], directory: str) -> float:
    """Return the user and system time of one command, with `directory` first on the import path."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    command = [sys.executable, "-P", "-m", "spikegate", *arguments]
    subprocess.run(command, env=os.environ | {"PYTHONPATH": directory}, check=True, stdout=subprocess.DEVNULL)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main() -> None:
    """Print the median time of each command for each version."""
    bundle, recording, model, *directories = sys.argv[1:]
    directories.insert(0, "")
    for arguments in (["--help"], ["classify", bundle, recording, "--model", model]):
        # The first run fills the caches of bytecode and kernels.
        _, *runs = ([measure_cpu_seconds(arguments, path) for path in directories] for _ in range(_RUN_COUNT + 1))
        for directory, seconds in zip(directories, zip(*runs, strict=True), strict=True):
            print(f"{arguments[0]:10}{median(seconds):5.2f} s  {directory or 'installed'}")


if __name__ == "__main__":
    main()
