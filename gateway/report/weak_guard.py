"""The warning that opens the summary of a gateway that protects little, or does harm."""

from spikegate.gateway.report.schema import BARE, GATEWAY, ReportRow, ReportSchema, format_percent
from spikegate.gateway.report.summary import BREAKING_LOSS

# A route is suggested if, always on, its worst case exceeds the gateway's by this fraction of the samples.
_MIN_ROUTE_GAIN = 0.1


def describe_weak_guard(report: ReportSchema) -> str | None:
    """Return why the gateway of `report` is weak and what would help, or `None` if it is not.

    It is weak if its worst case is below half its clean accuracy, or it or a route in use is worse than the bare model.
    """
    if report.audit:
        return None
    clean, worst_case, sentences = report.clean.accuracy[GATEWAY], report.worst_case, []
    if worst_case and worst_case.accuracy[GATEWAY].value < clean.value / 2:
        sentences.append(
            f"the worst case, {worst_case.accuracy[GATEWAY]}%, is below half the clean {report.metric_name}; "
            f"{_suggest_remedy(report, worst_case)}."
        )
    sentences += [
        f"route {weak.route} is worse than the bare model on the {weak.inputs} that it takes, {weak.guarded}% against "
        f"{weak.bare}%; send those to another route, or calibrate on more samples like them."
        for weak in report.weak_routes
    ]
    if not report.weak_routes and report.clean_loss >= BREAKING_LOSS:
        sentences.append(
            f"the gateway is {format_percent(report.clean_loss)} points below the bare model on clean samples; "
            "send unflagged input to a direct route, or calibrate on more samples like these."
        )
    return "Weak guard: " + " Also, ".join(sentences) if sentences else None


def _suggest_remedy(report: ReportSchema, worst_case: ReportRow) -> str:
    routes = {name: rate for name, rate in worst_case.accuracy.items() if name not in (BARE, GATEWAY)}
    best_route = max(routes, key=lambda name: routes[name].value, default=None)
    if best_route and routes[best_route].value >= worst_case.accuracy[GATEWAY].value + _MIN_ROUTE_GAIN:
        return (
            f"send more input to route {best_route}, which alone keeps {routes[best_route]}% in the worst case and "
            f"{report.clean.accuracy[best_route]}% on clean samples"
        )
    if report.false_alarm_rate is None:
        return "run calibrate, which fits a detector and robust classifiers"
    return "calibrate on more samples, with a larger effort or clean_cost in the suite"
