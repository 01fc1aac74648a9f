"""Every stored key of `report.json`. A field's name is its key: renaming one loses data in existing files."""

import math
from operator import not_
from statistics import median_low
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeInt,
    SerializerFunctionWrapHandler,
    model_serializer,
    model_validator,
)

from spikegate.utils import Document, ParameterError, format_unknown_name

# The keys of `ReportRow.accuracy` for the undefended model and for the gateway.
BARE, GATEWAY = "bare", "gateway"

# Stored key -> field of `Provenance`. Any other key is a package name.
_PROVENANCE_FIELDS = {
    "data": "data",
    "seed": "seed",
    "evaluation data": "evaluation_data",
    "suite": "suite",
    "policy": "policy",
    "calibration data": "calibration_data",
    "calibration seed": "calibration_seed",
}
# Earlier releases refuse an unknown key inside a sweep but ignore one at the top level, so settings are stored there.
_SWEEP_SETTINGS_KEY = "sweep_settings"


def format_percent(fraction: float, digits: int = 0) -> str:
    """Return `100 * fraction` with `digits` decimals and no percent sign.

    Up to 3 decimals are used where a fraction inside (0, 1) would otherwise round to 0 or 100.
    """
    while digits < 3 and 0 < fraction < 1 and round(100 * fraction, digits) in (0, 100):
        digits += 1
    return f"{round(100 * fraction, digits):g}"


class _StoredModel(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Rate(_StoredModel):
    """A proportion: `count` of `total` samples. Its JSON also has `value` and `interval`, which loading ignores."""

    model_config = ConfigDict(extra="ignore")

    count: NonNegativeInt
    total: NonNegativeInt

    @classmethod
    def from_mask(cls, mask: ArrayLike) -> Self:
        """Return the rate of true elements in `mask`."""
        return cls(count=int(np.count_nonzero(mask)), total=int(np.size(mask)))

    @property
    def value(self) -> float:
        """`count / total`, or NaN if `total` is 0."""
        return self.count / self.total if self.total else math.nan

    @property
    def interval(self) -> tuple[float, float]:
        """The 95% Wilson score interval."""
        if not self.total:
            return 0.0, 1.0
        z = 1.96
        center = (self.count + z * z / 2) / (self.total + z * z)
        half_width = z * math.sqrt(self.count * (1 - self.value) + z * z / 4) / (self.total + z * z)
        return max(center - half_width, 0.0), min(center + half_width, 1.0)

    @property
    def margin(self) -> float:
        """The larger distance from `value` to a bound of `interval`."""
        return max(abs(bound - self.value) for bound in self.interval)

    @model_serializer
    def _serialize_with_interval(self) -> dict[str, Any]:
        value, interval = self.value if self.total else None, [round(bound, 4) for bound in self.interval]
        return {"count": self.count, "total": self.total, "value": value, "interval": interval}

    def __str__(self) -> str:
        return format_percent(self.value) if self.total else "-"


class ReportRow(_StoredModel):
    """The metrics of clean input, one attack, one harmless change or a worst case.

    Attributes:
        name: The display title.
        knowledge: What the attacker had access to.
        attack: The attack's name in a suite, or `None` for clean input and worst cases.
        settings: The attack's settings.
        knows_gateway: Whether the attack adapted to the gateway.
        accuracy: By defense: `BARE`, each route applied to every sample, and `GATEWAY`.
        flagged: The samples that the detector flagged.
        flagged_of_successful: The same, among samples that the attack made the bare model misclassify.
        wrong_unflagged: The samples that the gateway misclassified and did not flag.
        size: The mean fraction of events changed, or the mean L-infinity distance for images.
        queries: The number of model queries.
        kinds: The number of verdicts by detected kind.
        routes: The number of verdicts by route.
        strengths: The detector's strength for each sample.
    """

    name: str
    knowledge: str
    attack: str | None = None
    settings: dict[str, Any] = {}
    knows_gateway: bool = False
    accuracy: dict[str, Rate]
    flagged: Rate
    flagged_of_successful: Rate
    wrong_unflagged: Rate
    size: float = 0.0
    queries: int = 0
    kinds: dict[str, int] = {}
    routes: dict[str, int] = {}
    strengths: list[float] = Field([], repr=False)


class RouteSettings(_StoredModel):
    """A route's `filters`, as pairs of name and settings, and the weight of each of its `classifiers`."""

    filters: list[tuple[str, dict[str, Any]]]
    classifiers: dict[str, float]


class Sweep(_StoredModel):
    """One candidate route's accuracy on the tuning samples.

    Attributes:
        route: The display title.
        accuracy: By attack title, and under "clean".
        settings: The route's settings, or `None` in a report that stored only titles.
    """

    route: str
    accuracy: dict[str, Rate]
    settings: RouteSettings | None = None


class CertifiedPoint(_StoredModel):
    """The gateway's accuracy at one budget.

    Attributes:
        budget: A fraction of each recording's own events, or an L-infinity distance.
        proven: The clean samples that are correct and certified within `budget`: a lower bound under any attack.
        proven_of_attacked: The same, among the samples that were attacked.
        measured: The accuracy under the gateway-aware attacks, if one has this budget: an upper bound.
    """

    budget: float
    proven: Rate
    proven_of_attacked: Rate
    measured: Rate | None = None


class CertifiedAccuracy(_StoredModel):
    """What the certificates of the clean samples prove.

    Attributes:
        budget: The budget of the summary's figure.
        radii: Each sample's certified radius in the unit of `budget`, or `None` if its label is wrong.
        curve: The accuracy at ascending budgets, from 0.
    """

    budget: float
    radii: list[float | None] = Field(repr=False)
    curve: list[CertifiedPoint] = []

    def compute_accuracy(self, budget: float) -> Rate:
        """Return the rate of samples that are correct, and proven to stay so within `budget`."""
        return Rate.from_mask([radius is not None and radius >= budget for radius in self.radii])


class WeakRoute(_StoredModel):
    """A `route` whose `guarded` accuracy is significantly below the `bare` one, on the `inputs` that it takes."""

    route: str
    inputs: str
    guarded: Rate
    bare: Rate


class BudgetPoint(_StoredModel):
    """The `accuracy` under every successful attack that stayed within `budget`."""

    budget: float
    accuracy: Rate


class AuditedSample(_StoredModel):
    """One sample's result in an audit.

    Attributes:
        index: Its index in the user's samples.
        name: Its path in a dataset of files.
        label: Its class index.
        is_correct: Whether the model classifies it correctly without an attack.
        broken_by: The suite's attacks under which it is misclassified.
        least_budget: The size of the smallest successful perturbation: 0 unless `is_correct`, and `None` if no attack
            succeeded. A stronger attack may find a smaller one.
        least_budget_attack: The attack that found it.
    """

    index: int
    name: str | None = None
    label: int
    is_correct: bool
    broken_by: list[str]
    least_budget: float | None
    least_budget_attack: str | None


class AuditResult(_StoredModel):
    """What only an audit measures or records.

    Attributes:
        input_size: Such as "34x34 events".
        encoding: The model's encoding, if it declares one.
        class_names: The dataset's, by class index.
        samples: The attacked samples.
        curve: The accuracy at ascending budgets, from 0 to the largest that was searched.
        queries: The model queries of the attacks, of the least-budget search and of the surrogate's training.
    """

    input_size: str
    encoding: str | None = None
    class_names: list[str] = []
    samples: list[AuditedSample] = Field(repr=False)
    curve: list[BudgetPoint]
    queries: dict[str, int]

    def get_class_name(self, label: int) -> str:
        """Return the name of the class `label`, or else the index as text."""
        return self.class_names[label] if 0 <= label < len(self.class_names) else str(label)

    @property
    def median_budget(self) -> float | None:
        """The least budget that breaks half of the correct samples, or `None` if fewer were broken."""
        budgets = [math.inf if s.least_budget is None else s.least_budget for s in self.samples if s.is_correct]
        median = median_low(budgets or [math.inf])
        return None if median == math.inf else median


class CallLatency(_StoredModel):
    """The median time of `calls` single calls on clean samples, in milliseconds."""

    bare_ms: float
    gateway_ms: float
    calls: int

    @property
    def added_ms(self) -> float:
        """The time that the gateway adds to a call."""
        return self.gateway_ms - self.bare_ms


class Provenance(_StoredModel):
    """What is needed to reproduce a run. It is stored as one flat mapping of strings.

    Attributes:
        versions: The version of each package that the result depends on.
        data: The fingerprint of all samples given to `calibrate`.
        seed: The run's seed.
        evaluation_data: The fingerprint of the evaluation samples.
        suite: The suite's YAML text.
        policy: The evaluated policy's YAML text.
        calibration_data: After `evaluate`, the `data` of the gateway's calibration.
        calibration_seed: After `evaluate`, the `seed` of the gateway's calibration.
    """

    versions: dict[str, str] = {}
    data: str | None = None
    seed: int | None = None
    evaluation_data: str | None = None
    suite: str | None = None
    policy: str | None = None
    calibration_data: str | None = None
    calibration_seed: int | None = None

    @model_validator(mode="before")
    @classmethod
    def _map_stored_keys(cls, entries: Any) -> Any:
        if not isinstance(entries, dict):
            return entries
        entries = {_PROVENANCE_FIELDS.get(key, key): value for key, value in entries.items()}
        versions = {key: entries.pop(key) for key in list(entries) if key not in cls.model_fields}
        return {"versions": versions} | entries

    @model_serializer
    def to_mapping(self) -> dict[str, str]:
        """Return the entries that are set, under their stored keys."""
        values = {key: getattr(self, field_name) for key, field_name in _PROVENANCE_FIELDS.items()}
        return self.versions | {key: str(value) for key, value in values.items() if value is not None}


class ReportSchema(_StoredModel):
    """The stored fields of a report. Unknown keys, such as the exported `summary`, are ignored.

    Attributes:
        clean: The metrics on clean input.
        attacks: One row per attack.
        harmless: One row per harmless change, such as flicker. No worst case includes them.
        worst_unaware: The per-sample worst case over the attacks that do not know the gateway.
        worst: The per-sample worst case over all attacks, if any knows the gateway.
        before_attack: The gateway's clean accuracy on the samples that were then attacked.
        labelled: If false, accuracy means agreement with the model's clean predictions.
        false_alarm_rate: The rate that the detector's threshold was set for, or `None` without a detector.
        spikes_saved: 1 - detector inputs / pixels.
        samples: The number of samples in each split.
        sweeps: The candidate routes of the policy search.
        costs: The result of `Costs.as_dict`.
        notes: Limitations of this run.
        provenance: Versions, seeds, fingerprints, suite and policy.
        fitted_on: Short keyed digests of the fitted samples, which a later evaluation excludes.
        baseline: The same evaluation of the policy that this one replaces.
        latency: Timings vary between runs, so report files hold this and bundles do not.
        input_kind: Determines the unit of budgets and sizes.
        certified: The proven accuracy, if the gateway has a certified classifier.
        weak_routes: The routes in use that are worse than the bare model.
        skipped_attacks: The attacks that a query budget left out of the worst case.
        audit: Set if there is no gateway. Each row's `accuracy` then has only `BARE`.
        repeats: The same evaluation with further seeds.
    """

    model_config = ConfigDict(extra="ignore")

    clean: ReportRow
    attacks: list[ReportRow]
    harmless: list[ReportRow] = []
    worst_unaware: ReportRow | None = None
    worst: ReportRow | None = None
    before_attack: Rate | None = None
    labelled: bool = True
    false_alarm_rate: float | None = None
    spikes_saved: float | None = None
    samples: dict[str, int] = {}
    sweeps: list[Sweep] = []
    costs: dict[str, Any] = {}
    notes: list[str] = []
    provenance: Provenance = Provenance()
    fitted_on: str = ""
    baseline: Self | None = None
    latency: CallLatency | None = None
    # Stored only if set, so that a report of format 1 is saved as it was loaded.
    input_kind: Literal["events", "images"] | None = Field(default=None, exclude_if=not_)
    certified: CertifiedAccuracy | None = Field(default=None, exclude_if=not_)
    weak_routes: list[WeakRoute] = Field(default=[], exclude_if=not_)
    skipped_attacks: list[str] = Field(default=[], exclude_if=not_)
    audit: AuditResult | None = Field(default=None, exclude_if=not_)
    repeats: list[Self] = Field(default=[], exclude_if=not_)

    @model_validator(mode="before")
    @classmethod
    def _merge_sweep_settings(cls, entries: Any) -> Any:
        match entries:
            case {"sweeps": list(sweeps)} if isinstance(entries.get(_SWEEP_SETTINGS_KEY), list):
                pairs = zip(sweeps, entries[_SWEEP_SETTINGS_KEY], strict=True)
                merged = [
                    sweep | {"settings": settings} if isinstance(sweep, dict) else sweep for sweep, settings in pairs
                ]
                return {**entries, "sweeps": merged}
        return entries

    @model_validator(mode="after")
    def _validate_defenses(self) -> Self:
        for row in self.rows:
            if missing_defenses := {BARE, self.subject} - row.accuracy.keys():
                raise ValueError(f"the row {row.name!r} has no accuracy for {min(missing_defenses)}")
        return self

    @model_serializer(mode="wrap")
    def _extract_sweep_settings(self, serialize_fields: SerializerFunctionWrapHandler) -> dict[str, Any]:
        entries = serialize_fields(self)
        settings = [sweep.pop("settings", None) for sweep in entries.get("sweeps", ())]
        return entries | {_SWEEP_SETTINGS_KEY: settings} if any(settings) else entries

    @property
    def metric_name(self) -> str:
        """What the `accuracy` fields measure: "accuracy", or "agreement" without labels."""
        return "accuracy" if self.labelled else "agreement"

    @property
    def subject(self) -> str:
        """The key of `accuracy` that the report is about: `GATEWAY`, or `BARE` in an audit."""
        return BARE if self.audit else GATEWAY

    @property
    def runs(self) -> list[Self]:
        """This report and its `repeats`: one for each seed."""
        return [self, *self.repeats]

    @property
    def worst_case(self) -> ReportRow | None:
        """The per-sample worst case over every attack that was run."""
        return self.worst or self.worst_unaware

    @property
    def clean_loss(self) -> float:
        """The bare model's clean accuracy minus the gateway's. Negative if the gateway is more accurate."""
        return self.clean.accuracy[BARE].value - self.clean.accuracy[self.subject].value

    @property
    def rows(self) -> list[ReportRow]:
        """Clean input, the attacks, the worst cases and the harmless changes, in that order."""
        return [row for row in (self.clean, *self.attacks, self.worst_unaware, self.worst, *self.harmless) if row]

    def describes_policy(self, policy: Document) -> bool:
        """Return whether this is an evaluation of the YAML `policy`, regardless of comments and formatting."""
        return bool(Document.parse(self.provenance.policy or "{}").data == policy.data)

    def get_row(self, name: str) -> ReportRow:
        """Return the row with the title `name`.

        Raises:
            ParameterError: If there is none.
        """
        rows = {row.name: row for row in self.rows}
        if name not in rows:
            raise ParameterError(format_unknown_name("report row", name, rows), "name", name)
        return rows[name]
