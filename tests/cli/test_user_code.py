import importlib
import sys
from pathlib import Path

import pytest

from spikegate.cli.user_code import import_attribute

MARKER_CODE = "open('was-run', 'w').close()\n"


@pytest.fixture(autouse=True)
def restore_modules():
    names = set(sys.modules)
    yield
    for name in set(sys.modules) - names:
        del sys.modules[name]


@pytest.mark.parametrize("reference", ["my_model.py:load()", "my_model:load()"])
def test_import_attribute_runs_only_named_code_and_its_imports(reference):
    Path("my_model.py").write_text("import colorsys\ndef load():\n    from my_layers import SIZE\n    return SIZE\n")
    Path("my_layers.py").write_text("SIZE = 3\n")
    for name in ("colorsys", "optional_dependency"):
        Path(f"{name}.py").write_text(MARKER_CODE)
    assert import_attribute(reference) == 3
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("optional_dependency")
    assert not Path("was-run").exists()


def test_import_attribute_loads_file_with_name_of_library():
    Path("json.py").write_text("dumps = 'mine'\n")
    assert import_attribute("json.py:dumps") == "mine"
    assert callable(importlib.import_module("json").dumps)


@pytest.mark.parametrize("name", ["weights.pt", "weights.pkl", "weights:v2.pt"])
def test_model_option_refuses_file_that_is_not_named_as_code(run_cli, gateway, name):
    for path in (name, "weights.py"):
        Path(path).write_text(MARKER_CODE)
    assert "model.py:net" in run_cli(f"classify direct noisy.npz --model {name}", status=1).err
    assert not Path("was-run").exists()
