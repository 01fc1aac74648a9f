"""Charts and images as data URIs. The page holds titles and legends, so matplotlib never parses a user's names."""

import io
from base64 import b64encode
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import cycle

import numpy as np
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import imsave
from matplotlib.ticker import MaxNLocator, PercentFormatter
from numpy.typing import ArrayLike

from spikegate.detectors import ATTACKED_STRENGTH
from spikegate.gateway import BARE, GATEWAY, AuditResult, CertifiedAccuracy, Report, RgbImage
from spikegate.reporting.curves import BudgetCurve, compute_roc_curve

_RC_PARAMS = {
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#777777",
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e8e8e8",
    # A fixed salt makes the SVG deterministic.
    "svg.hashsalt": "spikegate",
}
_ROUTE_COLORS = "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#8c6d31", "#7b4fb3"


@dataclass(frozen=True)
class LineStyle:
    """A line's `color`, `width` and `dashes`: a style that CSS and matplotlib share, for grayscale print."""

    color: str
    dashes: str = "solid"
    width: float = 1.3


STRENGTH_STYLES = {
    "clean": LineStyle("#555555", width=1.8),
    "unaware": LineStyle("#0b5cad", "dashed", 1.8),
    "aware": LineStyle("#d55e00", "dotted", 2.2),
}
CERTIFIED_STYLES = {"proven": LineStyle("#009e73", width=2.4), "measured": LineStyle("#0b5cad", "dashed", 1.8)}


def assign_line_styles(defenses: Sequence[str]) -> dict[str, LineStyle]:
    """Return a style for each of `defenses`. Those of the bare model and the gateway are fixed."""
    fixed_styles = {BARE: LineStyle("#333333", "dashed", 1.8), GATEWAY: LineStyle("#0b5cad", width=2.8)}
    route_styles = cycle(map(LineStyle, _ROUTE_COLORS, cycle(("solid", "dotted", "dashed"))))
    return {name: fixed_styles.get(name) or next(route_styles) for name in defenses}


def plot_budget_curve(curve: BudgetCurve, line_styles: Mapping[str, LineStyle], report: Report) -> str:
    """Return an SVG of a `curve` of `report`, with one line per defense in `line_styles`."""
    budgets = [budget for budget, _ in curve.points]
    with _create_axes(report.metric_name) as axes:
        for defense, line_style in line_styles.items():
            rates = [row.accuracy[defense] for _, row in curve.points]
            _plot_line(axes, budgets, [rate.value for rate in rates], line_style, marker="o")
            if defense == report.subject:
                low, high = np.transpose([rate.interval for rate in rates])
                axes.fill_between(budgets, low, high, color=line_style.color, alpha=0.13, linewidth=0)
        axes.set_xlabel(curve.setting, parse_math=False)
        axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 2.5, 5, 10]))
        return _encode_svg(axes)


def plot_certified_curves(report: Report, certified: CertifiedAccuracy) -> str:
    """Return an SVG of the proven accuracy at every budget, and of the measured accuracy at the attacked budgets."""
    measured = {point.budget: point.measured.value for point in certified.curve if point.measured}
    # The axis ends at the first tabulated budget at which nothing is proven or measured.
    max_relevant = max(certified.budget, *measured, *filter(None, certified.radii), 0)
    max_budget = next((point for point in certified.curve if point.budget > max_relevant), certified.curve[-1]).budget
    with _create_budget_axes(report, max_budget) as axes:
        _plot_survival(
            axes,
            [radius or 0 for radius in certified.radii],
            certified.curve[0].proven.value,
            CERTIFIED_STYLES["proven"],
        )
        _plot_line(axes, list(measured), list(measured.values()), CERTIFIED_STYLES["measured"], marker="o")
        return _encode_svg(axes)


def plot_least_budgets(report: Report, audit: AuditResult) -> str:
    """Return an SVG of the fraction of samples that no attack broke within each budget."""
    max_budget = audit.curve[-1].budget
    budgets = [2 * max_budget if sample.least_budget is None else sample.least_budget for sample in audit.samples]
    with _create_budget_axes(report, min(1.1 * max(budgets), max_budget) or max_budget) as axes:
        _plot_survival(axes, budgets, audit.curve[0].accuracy.value, LineStyle("#0b5cad", width=2.4))
        return _encode_svg(axes)


def plot_strength_histograms(strengths: Mapping[str, Sequence[float]]) -> str:
    """Return an SVG with a histogram for each entry of `strengths`, whose keys are those of `STRENGTH_STYLES`."""
    # One edge equals the threshold, so no bin mixes flagged and unflagged samples.
    edges = np.arange(21) / 20
    with _create_axes("fraction of samples") as axes:
        for name, values in strengths.items():
            line_style, fractions = STRENGTH_STYLES[name], np.histogram(values, edges)[0] / len(values)
            axes.stairs(fractions, edges, fill=True, color=line_style.color, alpha=0.2)
            axes.stairs(fractions, edges, color=line_style.color, ls=line_style.dashes, lw=line_style.width)
        axes.axvline(ATTACKED_STRENGTH, color="black", linewidth=0.8)
        axes.text(ATTACKED_STRENGTH + 0.02, 1, "detection threshold", va="top", fontsize=9)
        axes.set(xlabel="strength", xlim=(-0.01, 1))
        return _encode_svg(axes)


def plot_roc_curves(report: Report, attack_strengths: Mapping[str, Sequence[float]]) -> str:
    """Return an SVG with the ROC curve of each entry of `attack_strengths` against the clean samples of `report`."""
    with _create_axes("attacked samples flagged") as axes:
        axes.plot([0, 1], [0, 1], color="#cccccc", linewidth=0.8)
        for name, values in attack_strengths.items():
            _plot_line(axes, *compute_roc_curve(report.clean.strengths, values), STRENGTH_STYLES[name])
            detection_rate = np.mean(np.array(values) >= ATTACKED_STRENGTH)
            _plot_line(axes, [report.clean.flagged.value], [detection_rate], STRENGTH_STYLES[name], marker="o")
        axes.set(xlabel="clean samples flagged", xlim=(-0.03, 1))
        axes.xaxis.set_major_formatter(PercentFormatter(1))
        return _encode_svg(axes)


def encode_png(image: RgbImage) -> str:
    """Return `image` as a PNG data URI."""
    with io.BytesIO() as file:
        imsave(file, np.ascontiguousarray(image), format="png", origin="upper")
        return f"data:image/png;base64,{b64encode(file.getvalue()).decode()}"


@contextmanager
def _create_axes(y_label: str) -> Iterator[Axes]:
    """Avoid pyplot, so that the user's backend, figures and style are unaffected."""
    with style.context(["default", _RC_PARAMS]):
        axes = Figure((3.4, 2.6)).add_axes((0.2, 0.18, 0.74, 0.79), ylabel=y_label, ylim=(-0.03, 1.04))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        yield axes


@contextmanager
def _create_budget_axes(report: Report, max_budget: float) -> Iterator[Axes]:
    with _create_axes(report.metric_name) as axes:
        is_image = report.input_kind == "images"
        axes.set(xlabel="L-infinity distance" if is_image else "events changed", xlim=(-0.02 * max_budget, max_budget))
        axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 2.5, 5, 10]))
        if not is_image:
            axes.xaxis.set_major_formatter(PercentFormatter(1))
        yield axes


def _plot_survival(axes: Axes, budgets: Sequence[float], clean_accuracy: float, line_style: LineStyle) -> None:
    """Plot the fraction of `budgets` above each value, from `clean_accuracy` at 0."""
    steps = np.unique([0, *budgets])
    fractions = 1 - np.searchsorted(np.sort(budgets), steps, side="right") / len(budgets)
    axes.step([0, *steps], [clean_accuracy, *fractions], where="post", color=line_style.color, lw=line_style.width)


def _plot_line(axes: Axes, x: ArrayLike, y: ArrayLike, line_style: LineStyle, marker: str = "") -> None:
    width = line_style.width
    axes.plot(x, y, color=line_style.color, ls=line_style.dashes, lw=width, marker=marker, markersize=2 + 1.5 * width)


def _encode_svg(axes: Axes) -> str:
    assert isinstance(axes.figure, Figure)
    with io.BytesIO() as file:
        axes.figure.savefig(file, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
        return f"data:image/svg+xml;base64,{b64encode(file.getvalue()).decode()}"
