"""Guard a gesture network behind a fixed camera: calibrate on an unlabelled recording, then monitor a stream.

`python examples/live_camera.py` uses a simulated 640x480 camera and takes about ten minutes.
With `--size small` it takes under one minute, and its results are not representative.
"""

import argparse
import time
from collections import Counter
from collections.abc import Iterator
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import yaml

from spikegate import Events, Gateway, calibrate
from spikegate.attacks import Attack, Corner, FlickeringLight, Frame, Target
from spikegate.calibration import Suite
from spikegate.classifiers import Classifier, OnnxClassifier, TorchClassifier
from spikegate.classifiers.reference import save_onnx, train_reference
from spikegate.inputs import Binning, SimulatedFootage

WINDOW_DURATION = 300_000
# In each period, the last EPISODE_WINDOWS windows are attacked.
PERIOD_WINDOWS, EPISODE_WINDOWS = 10, 3
# The sensor size, then the recording durations for model training, calibration, attacks and the false-alarm test.
SIZES = {
    "full": ((640, 480), "150s", "10min", "5min", "1h"),
    "small": ((128, 96), "1min", "2min", "30s", "1min"),
}
SMALL_SUITE_OVERRIDES = {
    "effort": 0.05,
    "evader": None,
    "samples": {"training": 6, "tuning": 6, "evaluation": 4, "harmless": 25},
}


def train_model(footage: SimulatedFootage) -> TorchClassifier:
    """Train an example network. It reads the crop `footage.stage` as 32x32 cells, and makes no decision when idle."""
    windows, labels = zip(
        *(
            (packet.window(start, WINDOW_DURATION), label)
            for packet, label in footage.labelled()
            for start in range(packet.start, packet.start + packet.duration - WINDOW_DURATION, WINDOW_DURATION)
        ),
        strict=True,
    )
    encoding = Binning(steps=10, step="30ms", crop=footage.stage, downsample=footage.stage[2] // 32)
    return train_reference(windows, labels, encoding=encoding, epochs=20)


def inject_attacks(
    windows: list[Events], network: Classifier, attacks: dict[str, Attack], onsets: dict[int, str]
) -> Iterator[Events]:
    """Yield packets with attack episodes that start at random times.

    For each episode, `onsets` receives the index of its first window and the name of its attack.
    """
    target, rng = Target(network, windows), np.random.default_rng(0)
    for end_index, name in zip(range(PERIOD_WINDOWS, len(windows) + 1, PERIOD_WINDOWS), cycle(attacks)):
        yield from windows[end_index - PERIOD_WINDOWS : end_index - EPISODE_WINDOWS]
        clean, onsets[end_index - EPISODE_WINDOWS] = windows[end_index - EPISODE_WINDOWS : end_index], name
        first_window, *later_windows = attacks[name](
            target, clean, network(clean).labels.clip(0), seed=end_index
        ).samples
        onset_offset = int(rng.integers(WINDOW_DURATION))
        yield from (
            clean[0].window(first_window.start, onset_offset),
            first_window.window(first_window.start + onset_offset, WINDOW_DURATION - onset_offset),
            *later_windows,
        )


def measure_alarm_recall(gateway: Gateway, network: Classifier, footage: SimulatedFootage) -> None:
    """Stream `footage` with injected attacks, and print how many episodes raise an alarm."""
    # The attacker has the network's true gradients, and three attacks that the calibration did not use.
    attacks = Suite.load("live").attacks | {
        "frame (new)": Frame(step="10ms"),
        "corner (new)": Corner(queries=20),
        "light radius=0.03 frequency=50 (new)": FlickeringLight(),
    }
    onsets: dict[int, str] = {}
    packets = inject_attacks(list(gateway.windows(footage)), network, attacks, onsets)
    alarms = [verdict.alarm for verdict in gateway.stream(packets)]
    detected_counts = Counter(
        name for onset_index, name in onsets.items() if any(alarms[onset_index : onset_index + 2])
    )
    print(f"\n{detected_counts.total()} of {len(onsets)} attack episodes raised an alarm within two windows:")
    for name, count in Counter(onsets.values()).items():
        print(f"  {detected_counts[name]:2} of {count:2}  {name}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", choices=SIZES, default="full")
    parser.add_argument("--save", type=Path, help="the output path of the bundle")
    options = parser.parse_args()
    sensor, training_duration, calibration_duration, attack_duration, clean_duration = SIZES[options.size]
    suite = Suite.load("live")
    if options.size == "small":
        suite = Suite.from_text(yaml.safe_dump(suite.document.data | SMALL_SUITE_OVERRIDES))

    network = train_model(SimulatedFootage(training_duration, *sensor, busy=1, seed=1))
    # The gateway uses the exported model, so it has access only to the model's outputs.
    with TemporaryDirectory() as directory:
        save_onnx(network, Path(directory) / "gestures.onnx")
        model = OnnxClassifier(Path(directory) / "gestures.onnx")

    start_time, cpu_start_time = time.perf_counter(), time.process_time()
    gateway = calibrate(model, SimulatedFootage(calibration_duration, *sensor, seed=2), window="300ms", suite=suite)
    print(gateway.report, gateway.policy.text, sep="\n\n")
    print(f"Calibrated on {calibration_duration} in {time.perf_counter() - start_time:.0f} s", end=" ")
    print(f"({time.process_time() - cpu_start_time:.0f} s of CPU time).")
    if options.save:
        gateway.save(options.save)

    measure_alarm_recall(gateway, network, SimulatedFootage(attack_duration, *sensor, busy=0.5, seed=3))

    verdicts = gateway.stream(SimulatedFootage(clean_duration, *sensor, seed=4))
    flagged, alarms = np.array([(verdict.attacked, verdict.alarm) for verdict in verdicts]).T
    print(
        f"\n{clean_duration} of clean input raised {alarms.sum()} alarms; {flagged.mean():.1%} of windows were flagged."
    )


if __name__ == "__main__":
    main()
