from spikegate.gateway import describe_weak_guard, summarize_report
from support.reports import make_report, make_row


def test_warning_needs_worst_case_below_half_of_clean_accuracy():
    assert describe_weak_guard(make_report(make_row("dash", 0, 24))) is None
    report = make_report(make_row("dash", 0, 23), false_alarm_rate=0.01)
    assert str(report).startswith(
        "Weak guard: the worst case, 46%, is below half the clean accuracy; calibrate on more"
    )
    assert next(iter(summarize_report(report).values())) == describe_weak_guard(report)


def test_warning_names_route_that_is_better_alone():
    report = make_report(make_row("dash", 0, 1, routes=["hardened"]), routes=["hardened"])
    assert "route hardened, which alone keeps 14% in the worst case and 7% on clean" in describe_weak_guard(report)


def test_warning_mentions_clean_loss():
    report = make_report().model_copy(update={"clean": make_row("clean", 50, 40)})
    assert "20 points below the bare model" in describe_weak_guard(report)
