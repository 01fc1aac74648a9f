"""Time spikegate and other libraries, on one thread unless stated. Run it as `python -m benchmarks.speed`."""

import os

# The libraries read these variables on their first import.
os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
