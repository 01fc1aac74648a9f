from pathlib import Path

import pytest

from spikegate.inputs import read_events


def pytest_collection_modifyitems(items):
    """Fail a test in this directory if it leaves a file open."""
    marker = pytest.mark.filterwarnings("error::ResourceWarning", "error::pytest.PytestUnraisableExceptionWarning")
    for item in items:
        if item.path.is_relative_to(Path(__file__).parent):
            item.add_marker(marker)


@pytest.fixture
def content_reader(tmp_path):
    """A function that writes bytes to a named file, and reads its events."""

    def read_content(name, content, **options):
        (tmp_path / name).write_bytes(content)
        return read_events(tmp_path / name, **options)

    return read_content
