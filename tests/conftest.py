import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _isolate_state_directory(tmp_path_factory):
    """Keep the key of checkpoints out of the developer's home directory."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.fixture(scope="session")
def data_directory():
    """The directory of real recordings, images, models and camera files."""
    directory = os.environ.get("SPIKEGATE_DATA")
    if not directory or not Path(directory).is_dir():
        pytest.skip("needs real data: set SPIKEGATE_DATA to its directory")
    return Path(directory)
