import pickle

import pytest

from spikegate.utils import DocumentError, Keyword, ParameterError, SensorSizeError, format_unknown_name


def test_format_message_spells_keywords_for_each_interface():
    size = 1234
    error = SensorSizeError(t"{size:,} {'px'!r}; pass {Keyword('width')} or {Keyword('step', '1ms')}", "width", size)
    assert str(error) == "1,234 'px'; pass width= or step='1ms'"
    assert error.format_message(lambda keyword: f"--{keyword.name}") == "1,234 'px'; pass --width or --step"


def test_add_prefix_preserves_error_object():
    error = ParameterError(t"pass {Keyword('width')}", "width", 0)
    assert error.add_prefix("clip.raw") is error
    assert (str(error), error.parameter, error.value) == ("clip.raw: pass width=", "width", 0)


@pytest.mark.parametrize("error", [SensorSizeError(t"pass {Keyword('width')}", "width", 0), DocumentError("m", "a", 1)])
def test_errors_survive_pickling(error):
    restored = pickle.loads(pickle.dumps(error))
    assert (type(restored), str(restored), vars(restored)) == (type(error), str(error), vars(error))


@pytest.mark.parametrize(
    ("name", "known_names", "hint"),
    [
        ("Masks", ["mask", "direct"], "did you mean 'mask'?"),
        ("zzz", ["mask", "direct"], "choose from mask, direct"),
        ("zzz", [], "there are none to choose from"),
    ],
)
def test_format_unknown_name_suggests_alternatives(name, known_names, hint):
    assert format_unknown_name("route", name, known_names) == f"unknown route {name!r}; {hint}"
