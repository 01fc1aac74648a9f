import pytest

from spikegate.utils import Duration, ParameterError, format_duration, to_microseconds, validate_value


@pytest.mark.parametrize(("text", "microseconds"), [("5ms", 5000), ("1.45 s", 1_450_000), ("7µs", 7)])
def test_durations_round_trip_exactly(text, microseconds):
    assert to_microseconds(text) == to_microseconds(format_duration(microseconds)) == microseconds
    assert validate_value("window", text, Duration) == text


@pytest.mark.parametrize("text", [5, "5", "-1ms", "0s", "1e3ms", "5 fortnights", "9999999999h"])
def test_duration_requires_positive_number_with_unit(text):
    with pytest.raises(ParameterError, match="window must be a positive number with a unit") as parser_error:
        to_microseconds(text, "window")
    with pytest.raises(ParameterError) as constraint_error:
        validate_value("window", text, Duration | None)
    assert str(constraint_error.value) == str(parser_error.value)
