from dataclasses import dataclass

import pytest

from spikegate.utils import DocumentError, ParameterError, Registry


@dataclass(frozen=True)
class PlainSettings:
    size: int = 1
    enabled: bool = True
    label: str = ""

    def __post_init__(self):
        if self.size == 0:
            raise ParameterError("the message does not start with the parameter", "size", 0)
        if self.size < 0:
            raise ValueError("label is only the first word")


REGISTRY = Registry("filter", {"plain": PlainSettings})


def test_build_unquotes_only_numeric_and_boolean_settings():
    entry = {"plain": {"size": "2", "enabled": "false", "label": "3"}}
    product = REGISTRY.build(*REGISTRY.parse_entry(entry))
    assert (product, REGISTRY.find_name(product)) == (PlainSettings(2, False, "3"), "plain")


@pytest.mark.parametrize(("size", "key_path"), [(0, ("plain", "size")), (-1, ("plain",))])
def test_build_takes_key_path_from_error_parameter(size, key_path):
    with pytest.raises(DocumentError, match=r"^plain: ") as error_info:
        REGISTRY.build("plain", {"size": size})
    assert error_info.value.key_path == key_path


@pytest.mark.parametrize(("name", "factory"), [("plain", PlainSettings), ("two words", PlainSettings), ("custom", 3)])
def test_register_rejects_invalid_entry(name, factory):
    with pytest.raises(ParameterError):
        REGISTRY.register(name, factory)
    assert REGISTRY.custom_factories == {}
