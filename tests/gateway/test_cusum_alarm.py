import numpy as np
import pytest

from spikegate import Events
from spikegate.detectors import Detection
from spikegate.gateway import Debounce
from spikegate.gateway.cusum_alarm import CusumAlarm, Severity
from spikegate.utils import ParameterError

SECOND, DURATION = 10**6, 300_000
EMPTY_WINDOW = Events(t=[], x=[], y=[], p=[], width=2, height=2, start=0, duration=SECOND)
# The margin, the log-odds of the size, the highest pixel count and the event count, as on simulated digits. The
# detector's margin saturates below the default level.
WINDOWS = {
    "clean": (-1, 0, 45, 4500),
    "hot pixel": (0.6, -2.3, 80, 4600),
    "hot pixel in a quiet scene": (0.7, -1.5, 76, 1200),
    "flicker": (0.7, -0.8, 45, 5400),
    "dash": (0.7, -0.9, 300, 5500),
    "noise": (0.72, 0.2, 45, 9000),
    "frame": (0.75, 2.2, 300, 44000),
}


def find_alarm_indices(names):
    rng, alarm = np.random.default_rng(0), CusumAlarm(Debounce(), DURATION, DURATION)
    severities = [
        Severity(margin + rng.normal(0, 0.01), size + rng.normal(0, 0.1), np.log(peak), count * rng.uniform(0.9, 1.1))
        for margin, size, peak, count in map(WINDOWS.get, names)
    ]
    return [index for index, severity in enumerate(severities) if alarm.add_window(index * DURATION, severity)]


@pytest.mark.parametrize("attack", ["frame", "noise", "dash"])
def test_alarm_is_raised_by_strong_attack_of_one_window(attack):
    assert find_alarm_indices((["clean"] * 19 + [attack]) * 5) == [19, 39, 59, 79, 99]


@pytest.mark.parametrize("attack", ["frame", "noise", "dash"])
@pytest.mark.parametrize("fault", ["hot pixel", "flicker"])
def test_alarm_is_raised_once_by_each_attack_during_permanent_fault(fault, attack):
    fault_index, *attack_indices = find_alarm_indices(([fault] * 17 + [attack] * 3) * 5)
    assert fault_index <= 1
    assert [index // 20 for index in attack_indices if index % 20 >= 17] == list(range(len(attack_indices)))
    assert len(attack_indices) == 5


def test_alarm_is_raised_once_by_permanent_fault_in_changing_scene():
    assert find_alarm_indices((["hot pixel"] * 15 + ["hot pixel in a quiet scene"] * 5) * 20) == [1]


def test_alarm_is_raised_once_by_attack_that_starts_inside_window():
    assert find_alarm_indices(["clean", "noise", "frame", "frame", "frame"]) == [1]


def test_fit_level_meets_rate_on_independent_footage():
    rng = np.random.default_rng(0)

    def sample_clean_windows(hours):
        margins = np.convolve(rng.exponential(size=3600 * hours), [0.5, 0.5], "same") / 2.5 - 1.3
        strengths = rng.uniform(0.2, 0.5, len(margins)).tolist()
        pairs = zip(margins.tolist(), strengths, strict=True)
        return [(EMPTY_WINDOW, Detection(strength, margin > 0, None, margin)) for margin, strength in pairs]

    rates = []
    for _ in range(8):
        debounce = Debounce().fit_level(sample_clean_windows(1), per_hour=10, hop=SECOND)
        alarm = CusumAlarm(debounce, SECOND, SECOND)
        severities = (Severity.from_window(*window) for window in sample_clean_windows(3))
        rates.append(sum(alarm.add_window(index * SECOND, severity) for index, severity in enumerate(severities)) / 3)
    assert debounce.per_hour == 10
    assert 6 < np.mean(rates) < 12.5


@pytest.mark.parametrize(
    ("call", "parameter"),
    [
        (lambda: Debounce(level=-1), "level"),
        (lambda: Debounce(quiet=500), "quiet"),
        (lambda: Debounce(per_hour=float("nan")), "per_hour"),
        (lambda: Debounce().fit_level([(EMPTY_WINDOW, None)], 0, SECOND), "per_hour"),
        (lambda: Debounce().fit_level([], 1, SECOND), "windows"),
    ],
)
def test_debounce_rejects_invalid_arguments(call, parameter):
    with pytest.raises(ParameterError) as error_info:
        call()
    assert error_info.value.parameter == parameter
