import pytest

from spikegate.configs import list_builtin_policies, list_builtin_suites, resolve_config
from spikegate.utils import ParameterError


def test_resolve_config_prefers_file_to_builtin(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "always-mask.yaml").write_text("a: 1")
    assert resolve_config("policy", "always-mask.yaml", list_builtin_policies()).data == {"a": 1}


@pytest.mark.parametrize(("name", "source"), [("quick", "events-quick.yaml"), ("images-quick", "images-quick.yaml")])
def test_resolve_config_tries_prefix_first(name, source):
    assert resolve_config("suite", name, list_builtin_suites(), "events-").source == source


@pytest.mark.parametrize(
    ("name", "error_type", "message"),
    [
        ("always-denoize", FileNotFoundError, "did you mean 'always-denoise'"),
        ("missing/routed.yaml", FileNotFoundError, "missing"),
        ("version: 1\nroutes: {}", ParameterError, "Policy.from_text"),
    ],
)
def test_resolve_config_rejects_unknown_name(name, error_type, message):
    with pytest.raises(error_type, match=message):
        resolve_config("policy", name, list_builtin_policies())
