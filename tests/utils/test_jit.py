import subprocess
import sys

# As in a read-only container.
# Permissions do not bind root, so the test makes numba's check of each cache directory fail instead.
PROGRAM = """
from unittest import mock

from numba.core import caching

with mock.patch.object(caching._CacheLocator, "ensure_cache_path", side_effect=PermissionError):
    from spikegate import Events, Gateway
    from spikegate.alleviators import MaskFilter

recording = Events(t=[0, 1, 2], x=[0, 0, 1], y=[0, 0, 0], p=[0, 0, 0], width=2, height=1)
print(len(MaskFilter(threshold=1)(recording)))
"""


def test_kernels_run_without_a_writable_cache_directory():
    result = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True, check=False)
    assert result.stdout.strip() == "1", result.stderr


def test_initialize_numba_without_scipy_defers_import():
    program = (
        "import sys; from spikegate.utils import initialize_numba_without_scipy as initialize; initialize(); "
        "assert 'scipy.linalg' not in sys.modules; import scipy.linalg.cython_blas"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
