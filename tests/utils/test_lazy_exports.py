import sys
from importlib import import_module

import pytest

PACKAGE_SOURCE = """
from typing import TYPE_CHECKING

from spikegate.utils import export_lazily

if TYPE_CHECKING:
    from lazy_package.constants import VALUE
    from lazy_package.training import train_model
else:
    __getattr__, __dir__ = export_lazily(__name__)
"""


@pytest.fixture
def package(tmp_path, monkeypatch):
    directory = tmp_path / "lazy_package"
    directory.mkdir()
    (directory / "__init__.py").write_text(PACKAGE_SOURCE)
    (directory / "constants.py").write_text("VALUE = 7")
    (directory / "training.py").write_text("raise ModuleNotFoundError(name='torch')")
    monkeypatch.syspath_prepend(tmp_path)
    yield import_module("lazy_package")
    for name in ("lazy_package", "lazy_package.constants"):
        sys.modules.pop(name, None)


def test_export_is_imported_on_first_access(package):
    assert {"VALUE", "train_model"} <= set(dir(package))
    assert "lazy_package.constants" not in sys.modules
    assert package.VALUE == vars(package)["VALUE"] == 7


def test_unknown_export_raises_attribute_error(package):
    assert not hasattr(package, "missing")


def test_missing_dependency_names_its_extra(package):
    with pytest.raises(ModuleNotFoundError, match=r"train_model needs torch.*spikegate\[calibration\]"):
        package.train_model()


@pytest.mark.parametrize("package_name", ["utils", "configs", "inputs", "policies"])
def test_all_lists_only_importable_names(package_name):
    module = import_module(f"spikegate.{package_name}")
    assert [name for name in module.__all__ if not hasattr(module, name)] == []
