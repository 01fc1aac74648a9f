"""The keys of a suite's YAML, and their inheritance through `extends`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

from pydantic import ConfigDict, Field, field_validator

from spikegate.attacks import ATTACKS
from spikegate.configs import list_builtin_suites
from spikegate.inputs import InputKind
from spikegate.utils import Document, KeyPath, StrictModel, format_unknown_name

MAX_INHERITANCE_DEPTH = 8
_ATTACK_KEYS = "attacks", "held_out"


class SampleCounts(StrictModel):
    """A suite's `samples` key.

    Attributes:
        most: The largest number of samples to load.
        training: The samples of the training split on which each attack runs.
        tuning: The same for the tuning split.
        evaluation: The same for the evaluation split.
        harmless: The samples for each harmless change, in tuning and again in the evaluation. Measuring a loss of one
            percentage point takes hundreds.
    """

    model_config = ConfigDict(strict=True)

    most: int = Field(default=5000, ge=30)
    training: int = Field(default=50, ge=1)
    tuning: int = Field(default=75, ge=1)
    evaluation: int = Field(default=100, ge=1)
    harmless: int = Field(default=300, ge=1)


class _CertifiedSettings(StrictModel):
    model_config = ConfigDict(strict=True)

    radius: float | None = Field(default=None, gt=0, le=1)


class SuiteSchema(StrictModel):
    """Every key of a suite. `docs/suites.md` describes them."""

    model_config = ConfigDict(strict=True)

    version: Literal[1]
    extends: str | None = None
    attacks: list[Any] = Field(default_factory=list)
    held_out: list[Any] = Field(default_factory=list)
    evader: Any = None
    filters: list[Any] = Field(default_factory=list)
    hardened: bool = True
    certified: _CertifiedSettings | None = _CertifiedSettings()
    suspect_band: bool = False
    clean_cost: float = Field(default=0.005, ge=0, le=1)
    effort: float = Field(default=1.0, gt=0, le=100)
    samples: SampleCounts = SampleCounts()

    @field_validator("certified", mode="before")
    @classmethod
    def _expand_flag(cls, value: Any) -> Any:
        if not isinstance(value, bool | dict):
            raise ValueError(f"certified should be true, false or {{radius: 0.05}}; got {value!r}")
        return ({} if value else None) if isinstance(value, bool) else value


@dataclass(frozen=True)
class SuiteLayer:
    """One `document` of an inheritance chain, with the base `directory` of its paths; `None` if it is built in."""

    document: Document
    directory: Path | None


class SuiteEntry(NamedTuple):
    """An attack's or a filter's YAML `value`, and where it is written."""

    layer: SuiteLayer
    key_path: KeyPath
    value: Any


def load_layers(layer: SuiteLayer, kind: InputKind) -> list[SuiteLayer]:
    """Return `layer` and the suites that it extends, each validated, with `layer` last.

    Args:
        layer: The user's suite.
        kind: Selects among the built-in suites of one name.

    Raises:
        ParameterError: If a suite is invalid or missing, or the chain is cyclic or exceeds `MAX_INHERITANCE_DEPTH`.
    """
    layers = [layer]
    while (name := layer.document.validate_model(SuiteSchema).extends) is not None:
        parent = _load_parent(layer, name, kind)
        if any((other.document.text, other.directory) == (parent.document.text, parent.directory) for other in layers):
            raise layer.document.create_error(("extends",), f"extends: {name} forms a cycle; remove it")
        if len(layers) == MAX_INHERITANCE_DEPTH:
            message = f"extends: {name} exceeds the limit of {MAX_INHERITANCE_DEPTH} levels; merge some of the suites"
            raise layer.document.create_error(("extends",), message)
        layers.insert(0, layer := parent)
    return layers


def list_entries(layers: Sequence[SuiteLayer], key: str) -> list[SuiteEntry]:
    """Return the entries of `key`. Attacks replace inherited ones of the same name, and any other key is replaced."""
    entries: list[SuiteEntry] = []
    for layer in layers:
        if key not in layer.document.data:
            continue
        value = layer.document.data[key]
        if key == "evader":
            entries = [] if value is None else [SuiteEntry(layer, (key,), value)]
            continue
        new_entries = [SuiteEntry(layer, (key, index), item) for index, item in enumerate(value)]
        if key in _ATTACK_KEYS:
            names = set(map(_get_attack_name, new_entries))
            new_entries = [entry for entry in entries if _get_attack_name(entry) not in names] + new_entries
        entries = new_entries
    return entries


def merge_layers(layers: Sequence[SuiteLayer]) -> dict[str, Any]:
    """Return the data of one suite without `extends` that is equivalent to `layers`."""
    merged = {key: value for layer in layers for key, value in layer.document.data.items() if key != "extends"}
    if "samples" in merged:
        merged["samples"] = {
            key: count for layer in layers for key, count in layer.document.data.get("samples", {}).items()
        }
    return merged | {key: [entry.value for entry in list_entries(layers, key)] for key in _ATTACK_KEYS if key in merged}


def _get_attack_name(entry: SuiteEntry) -> str:
    with entry.layer.document.locate_errors(*entry.key_path):
        return ATTACKS.parse_entry(entry.value)[0]


def _load_parent(layer: SuiteLayer, name: str, kind: InputKind) -> SuiteLayer:
    if layer.directory is not None and (path := layer.directory / name).is_file():
        return SuiteLayer(Document.read(path), path.parent.resolve())
    builtins, stem = list_builtin_suites(), name.removesuffix(".yaml")
    for candidate in (f"{kind}-{stem}", stem):
        if candidate in builtins:
            return SuiteLayer(Document.parse(builtins[candidate].read_bytes(), f"{candidate}.yaml"), None)
    message = f"there is no file {name} relative to this suite, and an {format_unknown_name('suite', stem, builtins)}"
    raise layer.document.create_error(("extends",), message)
