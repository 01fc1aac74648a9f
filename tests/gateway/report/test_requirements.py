import pytest

from spikegate import Requirements
from spikegate.utils import ParameterError
from support.reports import make_report, make_row


def test_requirements_hold_at_limits_and_fail_beyond():
    report = make_report(make_row("dash", 0, 27))
    assert Requirements(0.54, 0.01, 0.03).unmet(report) == []
    assert Requirements(0.55, 0, 0.02).unmet(report) == [
        "worst-case accuracy is 54%, below the minimum of 55%",
        "the clean loss is 1%, above the maximum of 0%",
        "the false-alarm rate is 3%, above the maximum of 2%",
    ]


def test_worst_case_requirement_fails_without_attacks():
    assert Requirements(min_worst_case=0.1).unmet(make_report())


def test_requirements_reject_percentages():
    with pytest.raises(ParameterError) as error_info:
        Requirements(50)
    assert (error_info.value.parameter, error_info.value.value) == ("min_worst_case", 50)


@pytest.mark.parametrize(("limit", "required_count"), [(0.5, 10), (0.95, 20), (0.99, 100), (1, 100)])
def test_limit_needs_enough_samples(limit, required_count):
    def check_limit(count):
        return Requirements(min_worst_case=limit).unmet(make_report(make_row("dash", 0, count, count)))

    assert check_limit(required_count) == []
    assert f"needs at least {required_count} samples" in check_limit(required_count - 1)[0]


def test_worst_case_requirement_fails_for_ineffective_or_skipped_attacks():
    requirements = Requirements(min_worst_case=0.5)
    assert "no attack is effective" in requirements.unmet(make_report(make_row("dash", 48, 48)))[0]
    assert "run blend" in requirements.unmet(make_report(make_row("dash", 0, 48), skipped_attacks=["blend"]))[0]


def test_certified_requirement_fails_without_certificates():
    assert "no certified classifier" in Requirements(min_certified=0.1).unmet(make_report())[0]
    with pytest.raises(ParameterError, match="also set min_certified"):
        Requirements(certified_budget=0.1)


def test_requirements_hold_for_every_seed():
    second = make_report(make_row("dash", 0, 20), provenance={"seed": 1})
    assert Requirements(0.5).unmet(make_report(make_row("dash", 0, 40), repeats=[second])) == [
        "seed 1: worst-case accuracy is 40%, below the minimum of 50%"
    ]
