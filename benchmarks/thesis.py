"""Run the thesis's BAF and MF parameter sweeps on test recordings.

python benchmarks/thesis.py                       N-MNIST
python benchmarks/thesis.py gestures              the 64x64 gestures: trains on subjects 1 to 14, tests on 15 to 19
python benchmarks/thesis.py DVSGESTURE_DIRECTORY  the full DVS128 Gesture dataset; trains the seven-layer network
"""

import sys

import yaml
from gesture_models import load_thesis_model
from reference_models import load_reference_model, read_gestures, read_nmnist

from spikegate import Gateway, evaluate, read_dataset
from spikegate.calibration import Suite
from spikegate.classifiers.reference import train_reference
from spikegate.evaluation import RouteSpec, build_trial_policy
from spikegate.inputs import Binning


def main(gesture_directory: str | None = None) -> None:
    if gesture_directory is None:
        model, test_set, suite = load_reference_model(), read_nmnist("test"), Suite.load("thesis-nmnist")
    elif gesture_directory == "gestures":
        training_set, test_set = read_gestures()
        # A pixel here holds the events of four of the camera's, so MF's thresholds are four times as high.
        model, suite_data = load_thesis_model(training_set), Suite.load("thesis-gestures").document.data
        baf_grid, mf_grid = suite_data["filters"]
        mf_grid = {"mf": {"threshold": [4 * threshold for threshold in mf_grid["mf"]["threshold"]]}}
        suite = Suite.from_text(yaml.safe_dump(suite_data | {"filters": [baf_grid, mf_grid]}))
        # Each attacked recording, of up to millions of events, passes 36 filter settings.
        test_set = test_set[::3]
    else:
        training_set, test_set = (read_dataset(gesture_directory, split=split) for split in ("train", "test"))
        model = train_reference(training_set, training_set.labels, encoding=Binning(29, "50ms"), architecture="gesture")
        # The thesis uses the first 1.45 s of each gesture.
        test_set = [
            (recording.window(recording.start, 1_450_000), label)
            for recording, label in zip(test_set, test_set.labels, strict=True)
        ]
        suite = Suite.load("thesis-gestures")
    routes = [RouteSpec(grid.name, ((grid.name, settings),)) for grid in suite.filters for settings in grid.settings]
    report = evaluate(Gateway(model, build_trial_policy(routes)), test_set, suite=suite)
    for row in (report.clean, *report.attacks):
        print(f"\n{row.name}: bare {row.accuracy['bare']}")
        lines: dict[str, list[str]] = {}
        for index, route in enumerate(routes):
            line, _, setting = route.title.rpartition(" ")
            lines.setdefault(line, []).append(f"{setting.partition('=')[2]}: {row.accuracy[f'r{index}']!s:>3}")
        for line, cells in lines.items():
            print(f"  {line:14}", *cells, sep="  ")


if __name__ == "__main__":
    main(*sys.argv[1:])
