"""`spikegate classify`: verdicts on recordings, footage, images and datasets."""

import logging
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from spikegate.cli.console import print_diagnostic, print_json, print_line
from spikegate.cli.options import BundleArgument, DataOptions, JsonOption, ModelOptions, PolicyOption
from spikegate.utils import ModelError, ParameterError, SpikegateError

if TYPE_CHECKING:
    from spikegate.gateway import Counters, Verdict
    from spikegate.inputs import Encoding


def classify_inputs(
    bundle: BundleArgument,
    inputs: Annotated[list[Path], typer.Argument(help="Recordings, images, or directories and archives of them.")],
    model_options: ModelOptions,
    data_options: DataOptions,
    policy: PolicyOption = None,
    hop: Annotated[str | None, typer.Option(help="Stream each file, with this interval between verdicts.")] = None,
    window: Annotated[str | None, typer.Option(help="Stream each file in windows of this length.")] = None,
    max_events: Annotated[int | None, typer.Option(help="In a stream: more events per window are a flood.")] = None,
    level: Annotated[float | None, typer.Option(help="In a stream: the alarm level. Default: the bundle's.")] = None,
    quiet: Annotated[str | None, typer.Option(help="In a stream: the clean time that ends an alarm.")] = None,
    workers: Annotated[int, typer.Option(help="In a stream: the threads for the detector and filters.")] = 1,
    shadow: Annotated[
        bool, typer.Option("--shadow", help="Give the bare model's prediction, and the gateway's beside it.")
    ] = False,
    keep: Annotated[Path | None, typer.Option(help="A directory for the newest flagged input.")] = None,
    max_bytes: Annotated[int, typer.Option(help="The size limit of --keep.")] = 100_000_000,
    check_model: Annotated[bool, typer.Option(help="Check that the model is the calibrated one.")] = True,
    as_json: JsonOption = False,
) -> None:
    """Classify through the gateway, one verdict per line. A long recording is streamed in windows."""
    from spikegate.cli.input_paths import assume_calibrated_sensor, is_footage, is_recording, read_samples
    from spikegate.gateway import Debounce, FlaggedStore
    from spikegate.inputs import read_packets
    from spikegate.utils import initialize_numba_without_scipy

    for path in inputs:
        path.stat()
        if (hop or window) and not is_recording(path):
            raise ParameterError(f"{path}: --hop and --window are for single recordings", "inputs", path)
    if any(map(is_recording, inputs)):
        initialize_numba_without_scipy()
    store = keep and FlaggedStore(keep, max_bytes)
    gateway = model_options.load_gateway(bundle, policy, shadow=shadow, keep=store, check_model=check_model)
    debounce = gateway.calibrated.debounce if gateway.calibrated else Debounce()
    debounce = Debounce(debounce.level if level is None else level, quiet or debounce.quiet)
    # Each line already shows the guarded prediction.
    logging.getLogger("spikegate.shadow").addHandler(logging.NullHandler())
    is_correct = []
    with assume_calibrated_sensor(data_options, gateway.profile) as data_options:
        for path in inputs:
            if hop or window or is_footage(path, data_options, gateway.profile):
                packets = read_packets(path, **data_options.get_read_options())
                verdicts = gateway.stream(
                    packets, hop, window=window, debounce=debounce, max_events=max_events, workers=workers
                )
                _print_stream(path, verdicts, as_json)
                continue
            for name, sample, true_label in read_samples(path, data_options, gateway.profile):
                try:
                    verdict = gateway(sample)
                except SpikegateError as error:
                    error.add_prefix(name)
                    raise
                except ValueError as error:  # From the user's own model or filter.
                    raise ModelError(f"{name}: {error}") from error
                _print_verdict(name, verdict, true_label, as_json)
                if gateway.profile is None:
                    _warn_of_dropped_events(name, sample, gateway.model.encoding)
                if true_label is not None:
                    is_correct.append(verdict.label == true_label)
    if gateway.counters.inputs > 1 and not as_json:
        print_diagnostic(_format_summary(gateway.counters, is_correct))


def _warn_of_dropped_events(name: str, sample: Any, encoding: Encoding | None) -> None:
    """Without a calibration, only the model's time range can tell footage from a sample."""
    from spikegate.inputs import Binning

    if not isinstance(encoding, Binning):
        return
    if 2 * (count := replace(encoding, crop=None).count_dropped_events(sample)) > len(sample):
        print_diagnostic(f"note: {count:,} events in {name} are after the model's last step; for footage pass --window")


def _print_stream(path: Path, verdicts: Iterable[Verdict], as_json: bool) -> None:
    first_start = None
    for verdict in verdicts:
        start = verdict.start or 0
        first_start = start if first_start is None else first_start
        name = str(path) if as_json else f"{path} at {(start - first_start) / 1e6:.3f}s"
        _print_verdict(name, verdict, None, as_json)


def _print_verdict(name: str, verdict: Verdict, true_label: int | None, as_json: bool) -> None:
    if as_json:
        print_json({"input": name, **verdict.as_dict(), "true_label": true_label})
    else:
        print_line(f"{name}: {verdict}")


def _format_summary(counters: Counters, is_correct: list[bool]) -> str:
    routes = ", ".join(f"{name} {count:,}" for name, count in counters.routes.items())
    alarms = f"; alarms: {counters.alarms:,}" if counters.alarms else ""
    accuracy = f"; {sum(is_correct):,} of {len(is_correct):,} correct" if is_correct else ""
    return f"{counters.inputs:,} verdicts, {counters.attacked:,} flagged{alarms}{accuracy}; routes: {routes}"
