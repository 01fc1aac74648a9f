"""A suite: the attacks, filter grids and effort of a calibration."""

import copy
import os
from dataclasses import dataclass
from itertools import product
from math import prod
from pathlib import Path
from typing import Any

import yaml

from spikegate.attacks import ATTACKS, Attack
from spikegate.configs import list_builtin_suites, resolve_config
from spikegate.evaluation.suite_schema import (
    SuiteEntry,
    SuiteLayer,
    SuiteSchema,
    list_entries,
    load_layers,
    merge_layers,
)
from spikegate.inputs import InputKind, Sample, as_sample, check_limit, get_input_kind
from spikegate.policies import FILTERS
from spikegate.utils import Document, ParameterError

type SuiteLike = str | os.PathLike[str] | Suite

MAX_COMBINATIONS = 500


@dataclass(frozen=True)
class FilterGrid:
    """The settings to search for the filter `name`. If `settings` is empty, calibration derives them from the data."""

    name: str
    settings: list[dict[str, Any]]


class Suite:
    """A validated suite. Create one with `Suite.load` or `Suite.from_text`.

    Args:
        document: The parsed YAML.
        directory: The base of relative paths in it, or `None` for a built-in suite.
        kind: Selects among the built-in suites of the name under `extends`.

    Attributes:
        document: The YAML, merged with any suites that it extends.
        attacks: By title, the attacks that calibration fits against.
        harmless: By title, the harmless changes, under which the policy must not lose accuracy.
        evaluated: By title, everything that an evaluation runs, including the `held_out` attacks.
        omitted: The titles that `restrict_to_sample` removed.
        evader: The adaptive attack that runs against each candidate route, or `None`.
        filters: The filter grids to search.
        certified: Whether calibration trains the certified classifier.
        certified_radius: The budget that it is trained for, or `None` to choose one from the data.

    Raises:
        ParameterError: If a key, attack or setting is invalid. The message has the line number.
    """

    def __init__(
        self, document: Document, directory: str | os.PathLike[str] | None = "", kind: InputKind = "events"
    ) -> None:
        layers = load_layers(SuiteLayer(document, None if directory is None else Path(directory).resolve()), kind)
        self.document = document
        if len(layers) > 1:
            text = yaml.safe_dump(merge_layers(layers), sort_keys=False, allow_unicode=True, default_flow_style=None)
            self.document = Document.parse(text, document.source)
        schema = self.document.validate_model(SuiteSchema)
        if not schema.attacks:
            raise document.create_error(("attacks",), "attacks is missing or empty; list at least 1, or set extends")
        # Each attack and filter, with its entry and name, for errors that depend on the samples.
        self._components: list[tuple[SuiteEntry, str, Any]] = []
        attacks = self._build_attacks(list_entries(layers, "attacks"))
        fitted = {name: attack.select_split("fitting") for name, attack in attacks.items() if not attack.knows_gateway}
        self.attacks = {name: attack for name, attack in fitted.items() if not attack.harmless}
        self.harmless = {name: attack for name, attack in fitted.items() if attack.harmless}
        self.evaluated = {name: attack.select_split("evaluation") for name, attack in attacks.items()}
        self.evaluated |= self._build_attacks(list_entries(layers, "held_out"))
        self.omitted: list[str] = []
        self.evader: Attack | None = None
        for entry in list_entries(layers, "evader"):
            with entry.layer.document.locate_errors(*entry.key_path):
                name, settings = ATTACKS.parse_entry(entry.value)
                self.evader = ATTACKS.build(name, settings)
                self._components.append((entry, name, self.evader))
        self.filters = list(map(self._build_grid, list_entries(layers, "filters")))
        self.hardened, self.clean_cost, self.suspect_band = schema.hardened, schema.clean_cost, schema.suspect_band
        self.effort, self.samples = schema.effort, schema.samples
        self.certified = schema.certified is not None
        self.certified_radius = schema.certified.radius if schema.certified else None

    @classmethod
    def from_text(cls, text: str | bytes, source: str = "<suite>", kind: InputKind = "events") -> Suite:
        """Parse the YAML `text` for inputs of this `kind`. Error messages call it `source`."""
        return cls(Document.parse(text, source), kind=kind)

    @classmethod
    def load(cls, suite: SuiteLike, kind: InputKind = "events") -> Suite:
        """Read the file `suite` or, if there is none, the built-in suite of that name for inputs of this `kind`."""
        if isinstance(suite, Suite):
            return suite
        document = resolve_config("suite", suite, list_builtin_suites(), f"{kind}-")
        return cls(document, Path(suite).parent if Path(suite).exists() else None, kind)

    @property
    def text(self) -> str:
        """The YAML source."""
        return self.document.text

    def check_input_kind(self, kind: InputKind) -> None:
        """Raise `ParameterError` if an attack or filter does not accept `kind`, or an attack's file is missing."""
        for (layer, key_path, _), name, component in self._components:
            if (path := getattr(component, "data_path", None)) and not path.is_file():
                message = f"there is no file {path}; paths are relative to the suite's directory"
                raise layer.document.create_error(key_path, message)
            if (accepted_kind := getattr(component, "accepts", kind)) != kind:
                remedy = "remove it" if layer.directory else f"use a built-in suite whose name begins with {kind}-"
                message = f"{name} is for {accepted_kind}, but the samples are {kind}; {remedy}"
                raise layer.document.create_error(key_path, message)

    def check_sample(self, sample: Sample) -> None:
        """Run `check_input_kind` for `sample`, and check that the user's attacks and their files suit its sensor."""
        self.check_input_kind(get_input_kind(sample))
        for (layer, key_path, _), _, component in self._components:
            if layer.directory and isinstance(component, Attack):
                with layer.document.locate_errors(*key_path):
                    component.validate_sample(sample)
        self.compute_data_digest(sample)

    def restrict_to_sample(self, sample: Sample) -> Suite:
        """Run `check_sample`, and return the suite without the built-in attacks that do not support `sample`."""
        self.check_sample(sample)
        omitted = [title for title, attack in self.evaluated.items() if not attack.supports_sample(sample)]
        suite = copy.copy(self)
        suite.omitted = self.omitted + omitted
        suite.attacks, suite.harmless, suite.evaluated = (
            {title: attack for title, attack in attacks.items() if title not in omitted}
            for attacks in (self.attacks, self.harmless, self.evaluated)
        )
        return suite

    def compute_data_digest(self, sample: Sample) -> bytes:
        """Return a digest of the attacks' files, read for the sensor of `sample`. The suite's text omits them."""
        attacks = [*self.attacks.values(), *self.evaluated.values()]
        return b"".join(attack.compute_data_digest(sample) for attack in attacks)

    def _build_attacks(self, entries: list[SuiteEntry]) -> dict[str, Attack]:
        attacks = {}
        for entry in entries:
            with entry.layer.document.locate_errors(*entry.key_path):
                name, grid = ATTACKS.parse_entry(entry.value)
                for settings in _expand_grid(grid):
                    attack = ATTACKS.build(name, settings)
                    if not isinstance(attack, Attack):
                        raise ParameterError(f"{name} must build a spikegate.attacks.Attack; got {attack!r}")
                    attack = attack.resolve_paths(entry.layer.directory or Path.cwd())
                    attacks[format_title(name, settings)] = attack
                    self._components.append((entry, name, attack))
                check_limit("the number of attacks", len(attacks), MAX_COMBINATIONS, "list fewer")
        return attacks

    def _build_grid(self, entry: SuiteEntry) -> FilterGrid:
        with entry.layer.document.locate_errors(*entry.key_path):
            name, grid = FILTERS.parse_entry(entry.value)
            combinations = _expand_grid(grid)
            self._components += [(entry, name, FILTERS.build(name, settings)) for settings in combinations]
        return FilterGrid(name, combinations if grid else [])

    def __repr__(self) -> str:
        return f"<Suite {self.document.source}: {len(self.evaluated)} attacks>"


def load_suite_for_samples(suite: SuiteLike, samples: Any) -> Suite:
    """Load `suite` for the kind of `samples[0]`, and restrict it to that sample."""
    sample = as_sample(samples[0])
    return Suite.load(suite, get_input_kind(sample)).restrict_to_sample(sample)


def load_suite_for_footage(suite: SuiteLike) -> Suite:
    """Load `suite` for events. For footage, "default" means the built-in suite "live"."""
    suite = Suite.load("live" if suite == "default" else suite, "events")
    suite.check_input_kind("events")
    return suite


def format_title(name: str, settings: dict[str, Any]) -> str:
    """Return the one-line title of an attack or filter, such as "noise magnitude=0.5".

    Titles also serve as job ids, so changing this format changes seeded results.
    """
    words = [name]
    for key, value in settings.items():
        words.append(f"{key}=({format_title(*next(iter(value.items())))})" if _is_entry(value) else f"{key}={value}")
    return " ".join(" ".join(words).split())


def _is_entry(value: Any) -> bool:
    """Return whether a setting's `value` is itself of the form `{name: {setting: value}}`."""
    return isinstance(value, dict) and len(value) == 1 and isinstance(next(iter(value.values())), dict)


def _expand_grid(grid: dict[str, Any]) -> list[dict[str, Any]]:
    """Return the Cartesian product of the list values in `grid`, including those of nested entries."""
    choices = []
    for key, value in grid.items():
        values = value if isinstance(value, list) else [value]
        if not values:
            raise ParameterError(f"the list of values for {key} is empty; give at least one", key, values)
        choices.append([expanded for choice in values for expanded in _expand_entry(choice)])
    check_limit("the number of combinations", prod(map(len, choices)), MAX_COMBINATIONS, "list fewer values")
    return [dict(zip(grid, values, strict=True)) for values in product(*choices)]


def _expand_entry(value: Any) -> list[Any]:
    if not _is_entry(value):
        return [value]
    [(name, grid)] = value.items()
    return [{name: settings} for settings in _expand_grid(grid)]
