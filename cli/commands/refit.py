"""`spikegate refit`: fit a bundle's thresholds to a new camera or a retrained model."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from spikegate.cli.console import print_json, print_line
from spikegate.cli.options import (
    DataOptions,
    ForceOption,
    HopOption,
    JsonOption,
    ModelOptions,
    PolicyOption,
    fraction_option,
)
from spikegate.utils import ParameterError

if TYPE_CHECKING:
    from spikegate.gateway import Gateway


def refit_bundle(
    bundle: Annotated[Path, typer.Argument(help="The bundle to start from.")],
    clean: Annotated[list[Path], typer.Argument(help="Clean footage or samples that the calibration did not use.")],
    output_path: Annotated[Path, typer.Option("--out", "--output", "-o", help="The bundle to write.")],
    model_options: ModelOptions,
    data_options: DataOptions,
    false_alarm_rate: Annotated[float | None, fraction_option(help="The fraction of clean windows to flag.")] = None,
    alarms_per_hour: Annotated[float | None, typer.Option(help="Also fit the alarm, on one long recording.")] = None,
    hop: HopOption = None,
    policy: PolicyOption = None,
    force: ForceOption = False,
    as_json: JsonOption = False,
) -> None:
    """Refit a bundle's thresholds on clean input, with no labels and no training."""
    from spikegate.cli.input_paths import assume_calibrated_sensor, is_recording
    from spikegate.cli.output_files import check_outputs
    from spikegate.inputs import read_packets

    if alarms_per_hour is not None and (len(clean) > 1 or not is_recording(clean[0])):
        raise ParameterError("--alarms-per-hour needs exactly one continuous recording", "clean", clean)
    check_outputs([output_path], force, inputs=clean)
    gateway = model_options.load_gateway(str(bundle), policy, check_model=False)
    with assume_calibrated_sensor(data_options, gateway.profile) as data_options:
        gateway = gateway.refit(_read_clean_samples(gateway, clean, data_options), false_alarm_rate=false_alarm_rate)
        if alarms_per_hour is not None:
            packets = read_packets(clean[0], **data_options.get_read_options())
            gateway = gateway.refit_alarms(packets, alarms_per_hour, hop)
    gateway.save(output_path)

    assert gateway.calibrated is not None and gateway.detector is not None
    rate, per_hour = gateway.detector.false_alarm_rate, gateway.calibrated.debounce.per_hour
    if as_json:
        print_json({"bundle": str(output_path), "false_alarm_rate": rate, "alarms_per_hour": per_hour})
        return
    alarms = "" if per_hour is None else f" and {per_hour:.3g} false alarms per hour"
    print_line(f"Wrote {output_path}. This input supports flagging {rate:.2%} of clean windows{alarms}.")


def _read_clean_samples(gateway: Gateway, paths: list[Path], options: DataOptions) -> Iterator[Any]:
    from spikegate.cli.input_paths import is_footage, read_samples
    from spikegate.inputs import read_packets

    for path in paths:
        if is_footage(path, options, gateway.profile):
            yield from gateway.windows(read_packets(path, **options.get_read_options()))
        else:
            yield from (entry.sample for entry in read_samples(path, options, gateway.profile))
