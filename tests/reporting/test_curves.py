from spikegate.reporting.curves import build_budget_curves, compute_roc_areas
from support.reports import make_report, make_row


def make_attack_row(attack, **settings):
    return make_row(f"{attack} {settings}", 0, 1, attack=attack, settings=settings)


def test_budget_curves_group_settings_and_start_at_clean():
    rows = [make_attack_row("a", budget=budget, steps=steps) for steps in (5, 9) for budget in (0.2, 0.1)]
    rows += [make_attack_row("b", dwell=dwell, on=True) for dwell in (2, 1)]
    report = make_report(*rows, make_attack_row("c", queries=5))
    curves = build_budget_curves(report)
    assert [(curve.attack, curve.setting, curve.fixed_settings) for curve in curves] == [
        ("a", "budget", {"steps": 5}),
        ("a", "budget", {"steps": 9}),
        ("b", "dwell", {}),
    ]
    assert curves[1].points == [(0, report.clean), (0.1, rows[3]), (0.2, rows[2])]
    assert [value for value, _ in curves[2].points] == [1, 2]


def test_roc_area_counts_ties_as_half():
    report = make_report(make_row("dash", 0, 1, strengths=[0.1, 0.9]))
    report = report.model_copy(update={"clean": make_row("clean", 1, 1, strengths=[0.0, 0.1])})
    assert compute_roc_areas(report) == {"dash": 3.5 / 4}
