"""Curves derived from a report's rows: accuracy against attack budget, and the detector's ROC."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import roc_auc_score, roc_curve

from spikegate.gateway import Report, ReportRow

# An attack changes nothing when one of these is 0, so its curve starts at clean accuracy.
_BUDGET_SETTINGS = "budget", "epsilon", "magnitude", "sigma"


@dataclass(frozen=True)
class BudgetCurve:
    """One attack at increasing values of one setting.

    Attributes:
        attack: The attack's name in a suite.
        setting: The setting on the x axis.
        fixed_settings: The settings that distinguish this curve from the attack's other curves.
        points: Pairs of the setting's value and the row measured at it, in ascending order.
    """

    attack: str
    setting: str
    fixed_settings: dict[str, Any]
    points: list[tuple[float, ReportRow]]


def build_budget_curves(report: Report) -> list[BudgetCurve]:
    """Return a curve for each attack in `report` that has a budget or a varied numeric setting."""
    curves = []
    for attack in dict.fromkeys(row.attack for row in report.attacks if row.attack):
        rows = [row for row in report.attacks if row.attack == attack]
        varied = [key for key, value in rows[0].settings.items() if any(row.settings.get(key) != value for row in rows)]
        numeric = (
            key for key in (*_BUDGET_SETTINGS, *varied) if all(_is_number(row.settings.get(key)) for row in rows)
        )
        if (setting := next(numeric, None)) is None:
            continue
        fixed_by_row = [{key: row.settings.get(key) for key in varied if key != setting} for row in rows]
        for index, fixed in enumerate(fixed_by_row):
            if fixed not in fixed_by_row[:index]:
                points = {0.0: report.clean} if setting in _BUDGET_SETTINGS else {}
                points |= {
                    row.settings[setting]: row for row, other in zip(rows, fixed_by_row, strict=True) if other == fixed
                }
                if len(points) > 1:
                    curves.append(BudgetCurve(attack, setting, fixed, sorted(points.items())))
    return curves


def pool_attack_strengths(report: Report) -> dict[str, list[float]]:
    """Return the strengths of all attacked samples in `report`, under "unaware" and "aware" of the gateway."""
    strengths: dict[str, list[float]] = {}
    for row in sorted(report.attacks, key=lambda row: row.knows_gateway):
        strengths.setdefault("aware" if row.knows_gateway else "unaware", []).extend(row.strengths)
    return strengths


def compute_roc_curve(clean: Sequence[float], attacked: Sequence[float]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return the false and true positive rates of each threshold on the `clean` and `attacked` strengths."""
    return roc_curve(*_label_strengths(clean, attacked))[:2]


def compute_roc_areas(report: Report) -> dict[str, float]:
    """Return the area under the ROC curve by attack title. It is empty if the gateway has no detector."""
    return {
        row.name: round(float(roc_auc_score(*_label_strengths(report.clean.strengths, row.strengths))), 4)
        for row in report.attacks
        if row.strengths
    }


def _label_strengths(clean: Sequence[float], attacked: Sequence[float]) -> tuple[NDArray[Any], list[float]]:
    return np.repeat([0, 1], [len(clean), len(attacked)]), [*clean, *attacked]


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)
