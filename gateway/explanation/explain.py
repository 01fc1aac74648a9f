"""Why one input took its route."""

import io
import json
import math
import os
from base64 import b64encode
from dataclasses import dataclass, field
from html import escape
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from spikegate.classifiers import Classifier
from spikegate.detectors import ATTACKED_STRENGTH, Detection, attribute_evidence
from spikegate.gateway.description import QuotedRule, describe_route, quote_rules
from spikegate.gateway.explanation.rendering import describe_elements, render_difference, render_sample
from spikegate.gateway.gateway import Gateway
from spikegate.gateway.input_limits import FLOOD_ROUTE, OVERRUN_ROUTE, SPARSE_ROUTE
from spikegate.gateway.pipeline import Pipeline
from spikegate.gateway.report.text_layout import format_sections
from spikegate.gateway.verdict import Verdict
from spikegate.inputs import Events, Sample, as_sample
from spikegate.policies import Policy
from spikegate.utils import ParameterError, require_extras, write_atomically

# The PNG's `Software` field, by which a later run recognises a picture that it may replace.
PICTURE_SOFTWARE = "spikegate explain"
_SHOWN_COUNT = 3
_LIMIT_REASONS = {
    FLOOD_ROUTE: "more events than any real scene produces",
    SPARSE_ROUTE: "too few events for a decision",
    OVERRUN_ROUTE: "most events are outside the calibrated window",
}


class Vote(NamedTuple):
    """One classifier of a vote: its `name` in the policy, its `weight`, and its own `verdict` on the filtered input."""

    name: str
    weight: float
    verdict: Verdict


@dataclass(frozen=True, repr=False, eq=False)
class Explanation:
    """The reasons for one verdict.

    Attributes:
        verdict: The gateway's verdict.
        bare: The verdict of the model alone.
        policy: The gateway's policy.
        rule: The first rule that matched; `None` if the input violates a limit, and so reached no rule.
        skipped_rules: The rules before it, which did not match.
        sample: The input.
        filtered: The input after the route's filters.
        values: The input's value of each condition in `rule` and `skipped_rules`, such as "strength".
        votes: If the route has several classifiers, each one's result.
        features: The contribution of each group of detector inputs to the evidence, the largest first. A contribution
            of 1 is the distance from typical clean input to the threshold.
    """

    verdict: Verdict
    bare: Verdict
    policy: Policy
    rule: QuotedRule | None
    skipped_rules: list[QuotedRule]
    sample: Sample
    filtered: Sample
    values: dict[str, Any] = field(default_factory=dict)
    votes: list[Vote] = field(default_factory=list)
    features: dict[str, float] = field(default_factory=dict)

    @property
    def filter_summaries(self) -> list[str]:
        """One sentence per filter, such as "mf removed 12 of 900 events"."""
        total, noun, verb = describe_elements(self.sample)
        return [f"{name} {verb} {count:,} of {total:,} {noun}" for name, count in self.verdict.removed.items()]

    def as_dict(self) -> dict[str, Any]:
        """Return the explanation as JSON-compatible values, without the samples."""
        return {
            "verdict": self.verdict.as_dict(),
            "bare_label": self.bare.label,
            "policy": self.policy.source,
            "rule": self.rule and vars(self.rule),
            "passed_over": [vars(rule) for rule in self.skipped_rules],
            "values": self.values,
            "votes": [
                {"name": name, "weight": weight} | {key: verdict.as_dict()[key] for key in ("label", "scores")}
                for name, weight, verdict in self.votes
            ],
            "features": self.features,
        }

    def save_picture(self, path: str | os.PathLike[str]) -> None:
        """Write a PNG with three panels: the input, what the filters removed, and what was classified.

        Args:
            path: The file to write or replace.

        Raises:
            ParameterError: If `path` does not end in `.png`.
            ModuleNotFoundError: If matplotlib is not installed.
        """
        if Path(path).suffix.lower() != ".png":
            raise ParameterError(f"the picture's path must end in .png; got {path}", "path", path)
        content = self._render_png()
        with write_atomically(path) as temporary_path:
            temporary_path.write_bytes(content)

    def _render_png(self) -> bytes:
        with require_extras("the picture"):
            from matplotlib import style
            from matplotlib.figure import Figure

        verb = describe_elements(self.sample).verb
        panels = {
            "Input": render_sample(self.sample, self.sample),
            f"{verb.capitalize()}, in orange": render_difference(self.sample, self.filtered, self.sample),
            "After the filters": render_sample(self.filtered, self.sample),
        }
        height, width, _ = panels["Input"].shape
        with style.context("default"), io.BytesIO() as file:
            figure = Figure((9, 0.5 + 2.9 * min(height / width, 2)), layout="constrained")
            for index, (title, image) in enumerate(panels.items(), 1):
                axes = figure.add_subplot(1, 3, index, title=title, xticks=[], yticks=[])
                axes.imshow(image, interpolation="nearest")
            figure.savefig(file, format="png", dpi=120, metadata={"Software": PICTURE_SOFTWARE})
            return file.getvalue()

    def __str__(self) -> str:
        sections = {
            "Prediction": [f"{self.verdict.label_text}; the bare model gives {self.bare.label_text}"],
            "Certified": _describe_certificate(self.verdict, self.sample, self.policy),
        }
        if self.rule is None:
            sections["Route"] = [f"{self.verdict.route}, before any rule: {_LIMIT_REASONS[self.verdict.route]}"]
            return "\n".join(format_sections(sections))
        features = [f"{name} {value:+.2f}" for name, value in self.features.items() if value >= 0.005][:_SHOWN_COUNT]
        values = [f"{name} {_format_value(value)}" for name, value in self.values.items()]
        sections |= {
            "Strength": [_describe_detection(self.verdict)],
            "Evidence": [f"{', '.join(features)} (1 reaches the threshold)"]
            if features and self.verdict.attacked
            else [],
            "Policy": [self.policy.source],
            "Skipped": list(map(str, self.skipped_rules)),
            "Matched": [str(self.rule)],
            "Values": [", ".join(values)] if values else [],
            "Route": [describe_route(self.policy, self.verdict.route)],
            "Filters": self.filter_summaries or ["none on this route"],
            "Votes": list(map(_describe_vote, self.votes)),
        }
        return "\n".join(format_sections(sections))

    __repr__ = __str__

    def _repr_html_(self) -> str | None:
        """Return the text and the picture, for a notebook."""
        if find_spec("matplotlib") is None:
            return None
        data_uri = f"data:image/png;base64,{b64encode(self._render_png()).decode()}"
        return f'<pre>{escape(str(self))}</pre><img alt="The input and what was removed" src="{data_uri}">'


def explain(gateway: Gateway, sample: Any) -> Explanation:
    """Explain the verdict on one input.

    Args:
        gateway: The gateway to explain. Its counters and its store of flagged inputs are not changed.
        sample: One recording or image, in any form that the gateway accepts.

    Returns:
        The verdict and its reasons, the bare model's verdict, and the input before and after filtering.

    Raises:
        SpikegateError: If the gateway refuses `sample`.
    """
    policy, profile, pipeline = gateway.policy, gateway.profile, gateway.pipeline
    sample = as_sample(sample, profile.sensor_size if profile else None)
    [trace] = pipeline.trace_batch([sample])
    [verdict] = pipeline.classify_traces([trace])
    bare_verdict = _classify_alone(pipeline, gateway.model, sample, "bare")
    if trace.is_undecidable:
        return Explanation(verdict, bare_verdict, policy, None, [], sample, trace.filtered)
    detection = trace.detection or Detection(0, False, None)
    rule_index = policy.find_rule_index(detection, trace.certificate)
    *skipped_rules, rule = quote_rules(policy)[: rule_index + 1]
    values = {"strength": detection.strength, "attacked": detection.attacked, "kind": detection.kind}
    if trace.certificate:
        values |= trace.certificate.compute_guarantee(0)._asdict()
    tested_names = {
        name for entry in policy.document.data["rules"][: rule_index + 1] for name in entry.get("when") or ()
    }
    classifiers = zip(
        policy.routes[trace.route].classifier_weights, pipeline.routes[trace.route].weighted_classifiers, strict=True
    )
    is_vote = len(policy.routes[trace.route].classifier_weights) > 1
    votes = [
        Vote(name, weight, _classify_alone(pipeline, classifier, trace.filtered, trace.route))
        for name, (classifier, weight) in classifiers
        if is_vote
    ]
    trimmed = profile.trim_sample(sample) if profile else sample
    return Explanation(
        verdict,
        bare_verdict,
        policy,
        rule,
        skipped_rules,
        sample,
        trace.filtered,
        values={name: value for name, value in values.items() if name in tested_names},
        votes=votes,
        features=attribute_evidence(gateway.detector, trimmed) if gateway.detector else {},
    )


def _classify_alone(pipeline: Pipeline, classifier: Classifier, sample: Sample, route: str) -> Verdict:
    fields = pipeline.get_prediction_fields(classifier([sample], key=pipeline.key), 0, sample)
    return Verdict(**fields, strength=None, attacked=False, kind=None, route=route)


def _format_value(value: object) -> str:
    """Return `value` as a policy spells it. A number is rounded down, so that it never seems to reach a bound."""
    return f"{math.floor(value * 1e4 + 1e-9) / 1e4:g}" if isinstance(value, float) else json.dumps(value).strip('"')


def _describe_certificate(verdict: Verdict, sample: Sample, policy: Policy) -> list[str]:
    if (radius := verdict.certified_radius) is None:
        return []
    if radius and isinstance(sample, Events):
        return [f"radius {radius:,}: no {radius:,} insertions and deletions of events change the label"]
    if radius:
        return [f"radius {_format_value(radius)}: no change within this L-infinity distance changes the label"]
    plan = policy.routes.get(verdict.route)
    if plan is None or plan.filters or list(plan.classifier_weights) != ["certified"]:
        reason = "the route is not the certified classifier on unfiltered input"
    elif getattr(sample, "start_inferred", False):
        reason = "the recording states no start, so deleting its first events would move every frame"
    else:
        reason = "a small change could alter the label, or select another rule"
    return [f"radius 0, since {reason}"]


def _describe_vote(vote: Vote) -> str:
    description = f"{vote.name}, weight {vote.weight:g}: {vote.verdict.label_text}"
    if (scores := vote.verdict.scores) is None:
        return description
    top_labels = np.argsort(-scores, kind="stable")[:_SHOWN_COUNT]
    return f"{description}; top scores {', '.join(f'{scores[label]:.3g} for {label}' for label in top_labels)}"


def _describe_detection(verdict: Verdict) -> str:
    if verdict.strength is None:
        return "none, since the gateway has no detector"
    # Rounded down, so that a strength just below a threshold is not shown as equal to it.
    strength = math.floor(verdict.strength * 1000 + 1e-9) / 1000
    if verdict.attacked:
        return f"{strength:.3f}, attacked (at least {ATTACKED_STRENGTH}), kind {verdict.kind}"
    return f"{strength:.3f}, not attacked (below {ATTACKED_STRENGTH})"
