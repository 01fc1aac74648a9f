"""The values that the HTML templates receive."""

import difflib
from collections.abc import Sequence
from functools import partial
from importlib.resources import files
from itertools import chain
from typing import Any

import jinja2

from spikegate.classifiers import Classifier
from spikegate.gateway import (
    BARE,
    BREAKING_LOSS,
    GATEWAY,
    AttackExample,
    CertifiedAccuracy,
    Gateway,
    Report,
    compare_with_baseline,
    describe_elements,
    describe_weak_guard,
    explain,
    find_breaking_attacks,
    format_budget,
    format_percent,
    format_points,
    format_with_interval,
    group_rows,
    list_caveats,
    render_difference,
    render_saliency,
    render_sample,
    tabulate_certified,
    tabulate_least_budgets,
    tabulate_seeds,
)
from spikegate.inputs import Events, describe_size
from spikegate.reporting import charts
from spikegate.reporting.curves import build_budget_curves, compute_roc_areas, pool_attack_strengths
from spikegate.reporting.sweep_table import build_sweep_rows
from spikegate.utils import escape_control_characters


def render_page(gateway: Gateway, report: Report, title: str, examples: Sequence[AttackExample] | None) -> str:
    """Return the HTML page of an evaluation.

    Args:
        gateway: The evaluated gateway, which classifies `examples`.
        report: Its evaluation.
        title: The name in the page's heading.
        examples: The attacked samples to show, or `None` if the user disabled pictures.
    """
    profile, rules = gateway.profile, gateway.policy.rules
    return _render_template(
        report,
        title,
        sections=("summary", "attacks", "detector", "policy", "samples", "provenance"),
        warning=describe_weak_guard(report),
        breaking_attacks=find_breaking_attacks(report),
        changes=compare_with_baseline(report),
        profile=profile,
        input_description=profile and f"{describe_size(profile.kind, profile.shape)}, {profile.class_count} classes",
        policy=gateway.policy,
        policy_diff=_diff_policies(report),
        used_routes=list(dict.fromkeys(chain((rule.route for rule in rules), *(row.routes for row in report.rows)))),
        certified=report.certified and _build_certified_context(report, report.certified),
        detector=_build_detector_context(gateway, report),
        sweeps=build_sweep_rows(report, gateway.policy),
        examples=examples and [_build_example_context(gateway, example) for example in examples],
    )


def render_audit_page(model: Classifier, report: Report, title: str, examples: Sequence[AttackExample] | None) -> str:
    """Return the HTML page of an audit of `model`. The other arguments are as for `render_page`."""
    assert report.audit is not None
    return _render_template(
        report,
        title,
        sections=("audit-summary", "attacks", "audit-budgets", "audit-samples", "provenance"),
        profile=report.audit,
        input_description=report.audit.input_size,
        least_budget_chart=charts.plot_least_budgets(report, report.audit),
        least_budget_table=tabulate_least_budgets(report, report.audit),
        examples=examples and [_build_audit_example_context(model, example) for example in examples],
    )


def _render_template(report: Report, title: str, **values: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(lambda name: (files(__package__) / "templates" / name).read_text("utf-8")),
        autoescape=True,
        finalize=_escape_text,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "budget": partial(format_budget, report),
        "percent": format_percent,
        "points": format_points,
        "with_interval": format_with_interval,
    }
    line_styles, curves = charts.assign_line_styles(list(report.clean.accuracy)), build_budget_curves(report)
    return environment.get_template("report.html.j2").render(
        BARE=BARE,
        GATEWAY=GATEWAY,
        BREAKING_LOSS=BREAKING_LOSS,
        title=title,
        report=report,
        metric_name=report.metric_name,
        caveats=list_caveats(report),
        groups=group_rows(report),
        line_styles=line_styles,
        budget_charts=[(curve, charts.plot_budget_curve(curve, line_styles, report)) for curve in curves],
        seeds_table=tabulate_seeds(report),
        **values,
    )


def _escape_text(value: object) -> object:
    """Make control characters visible, since a directional override could reverse the figures after it."""
    # A macro's result is a subclass of `str`, and is already escaped.
    return "\n".join(map(escape_control_characters, value.expandtabs().splitlines())) if type(value) is str else value


def _build_certified_context(report: Report, certified: CertifiedAccuracy) -> dict[str, Any]:
    names = ("proven", "measured") if certified.curve[0].measured else ("proven",)
    return {
        "line_styles": {name: charts.CERTIFIED_STYLES[name] for name in names},
        "chart": charts.plot_certified_curves(report, certified),
        "table": tabulate_certified(report, certified),
    }


def _diff_policies(report: Report) -> list[str]:
    if report.baseline is None:
        return []
    before, after = ((version.provenance.policy or "").splitlines() for version in (report.baseline, report))
    return list(difflib.unified_diff(before, after, n=1, lineterm=""))[2:]


def _build_detector_context(gateway: Gateway, report: Report) -> dict[str, Any] | None:
    if gateway.detector is None:
        return None
    attack_strengths, saliency = pool_attack_strengths(report), render_saliency(gateway.detector.encoder)
    return {
        "encoder": gateway.detector.encoder,
        "line_styles": {name: charts.STRENGTH_STYLES[name] for name in ("clean", *attack_strengths)},
        "histogram": charts.plot_strength_histograms({"clean": report.clean.strengths, **attack_strengths}),
        "roc": charts.plot_roc_curves(report, attack_strengths),
        "saliency": None if saliency is None else charts.encode_png(saliency),
        "roc_areas": compute_roc_areas(report),
    }


def _build_example_context(gateway: Gateway, example: AttackExample) -> dict[str, Any]:
    explanation = explain(gateway, example.attacked)
    clean, attacked, filtered = example.clean, example.attacked, explanation.filtered
    return {
        "attack": example.attack,
        "label": example.label,
        "class_name": gateway.profile and gateway.profile.get_class_name(example.label),
        "explanation": explanation,
        "verb": describe_elements(clean).verb,
        "clean": charts.encode_png(render_sample(clean, clean)),
        "attacked": charts.encode_png(render_sample(attacked, clean)),
        "difference": charts.encode_png(render_difference(attacked, filtered, clean)),
        "filtered": charts.encode_png(render_sample(filtered, clean)),
    }


def _build_audit_example_context(model: Classifier, example: AttackExample) -> dict[str, Any]:
    clean, attacked = example.clean, example.attacked
    panels = {"Clean": render_sample(clean, clean), "Attacked": render_sample(attacked, clean)}
    panels["Added" if isinstance(clean, Events) else "Changed"] = render_difference(attacked, clean, clean)
    if isinstance(clean, Events):
        panels["Removed"] = render_difference(clean, attacked, clean)
    return {
        "attack": example.attack,
        "label": example.label,
        "prediction": int(model([attacked]).labels[0]),
        "panels": {caption: charts.encode_png(image) for caption, image in panels.items()},
    }
