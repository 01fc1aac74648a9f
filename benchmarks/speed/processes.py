"""Measure the wall time and peak memory of whole processes: startup, commands and calibration."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from time import perf_counter

from benchmarks.reference_models import get_data_path, load_reference_model
from benchmarks.speed.recordings import load_digits
from benchmarks.speed.timing import format_table
from spikegate.classifiers.export import save_onnx
from spikegate.inputs import write_events

_RUN_COUNT = 3
# VmHWM is the peak resident size on Linux. A child's ru_maxrss would start at the size of this process.
_PRINT_PEAK = (
    "import atexit, re, sys; atexit.register(lambda: "
    r"print(re.search(r'VmHWM:\s*(\d+)', open('/proc/self/status').read())[1], file=sys.stderr))"
)
_COMMAND = "from spikegate.cli import main; main()"
_LOAD = "import spikegate; gateway = spikegate.Gateway.load(sys.argv[1], None)"
_CALIBRATE = """
from benchmarks.reference_models import load_reference_model, read_nmnist
from spikegate import calibrate
dataset = read_nmnist("train")
stride = len(dataset) // int(sys.argv[1])
calibrate(load_reference_model(), list(dataset)[::stride], dataset.labels[::stride], workers=2)
"""


def benchmark_commands(bundle_path: Path) -> Iterator[str]:
    """Yield the table for startup and for the `classify` and `filter` commands."""
    with tempfile.TemporaryDirectory() as directory:
        model_path, digit_path, output_path = (Path(directory, name) for name in ("model.onnx", "digit.bin", "out.raw"))
        save_onnx(load_reference_model(), model_path)
        write_events(load_digits()[0], digit_path)
        camera_path = get_data_path("formats/evt2.raw")
        classify = [_COMMAND, "classify", bundle_path, "--model", model_path]
        filter_options = "--force", "--baf=5ms", "--width=640", "--height=480"
        cases = {
            "`spikegate --help`": [_COMMAND, "--help"],
            "`import spikegate`, `Gateway.load` with no model": [_LOAD, bundle_path],
            "`spikegate classify`, one recording": [*classify, digit_path],
            "`spikegate classify`, 100 recordings": [*classify, get_data_path("nmnist.zip"), "--split=test"],
            "`spikegate filter --baf`, 640x480": [_COMMAND, "filter", camera_path, output_path, *filter_options],
        }
        rows = []
        for title, arguments in cases.items():
            # The first run fills the caches.
            seconds, megabytes = zip(*[_run_python(*arguments) for _ in range(_RUN_COUNT + 1)][1:], strict=True)
            rows.append([title, f"{median(seconds):.2f}", f"{max(megabytes):.0f}"])
    yield format_table("Startup", ["Process", "Seconds", "Peak MB"], rows)


def benchmark_calibration(bundle_path: Path) -> Iterator[str]:
    """Yield the table for default calibrations on two cores."""
    rows = [[f"{value:,.0f}" for value in (count, *_run_python(_CALIBRATE, count))] for count in (100, 1000)]
    yield format_table("Calibration", ["N-MNIST recordings", "Seconds", "Peak MB"], rows)


def _run_python(code: str, *arguments: object) -> tuple[float, float]:
    """Run `code` in a new interpreter, and return its wall time in seconds and its peak memory in megabytes."""
    start_time = perf_counter()
    command = [sys.executable, "-c", f"{_PRINT_PEAK}\n{code}", *map(str, arguments)]
    process = subprocess.run(command, capture_output=True, text=True, check=False)
    if process.returncode:
        sys.exit(process.stderr)
    return perf_counter() - start_time, int(process.stderr.split()[-1]) * 1024 / 1e6
