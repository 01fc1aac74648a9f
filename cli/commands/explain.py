"""`spikegate explain`: why one input took its route."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from spikegate.cli.console import print_diagnostic, print_json, print_line, print_text
from spikegate.cli.options import (
    BundleArgument,
    DataOptions,
    ForceOption,
    HopOption,
    JsonOption,
    ModelOptions,
    PolicyOption,
)
from spikegate.utils import ParameterError

if TYPE_CHECKING:
    from spikegate.gateway import Explanation


def explain_input(
    bundle: BundleArgument,
    source: Annotated[Path, typer.Argument(metavar="INPUT", help="A recording, an image or a dataset.")],
    model_options: ModelOptions,
    data_options: DataOptions,
    policy: PolicyOption = None,
    index: Annotated[int | None, typer.Option(min=0, help="In a dataset: the sample's index, from 0.")] = None,
    at_seconds: Annotated[
        float | None,
        typer.Option("--at", min=0, help="In footage: the window at this many seconds. Default: the strongest."),
    ] = None,
    hop: HopOption = None,
    window: Annotated[str | None, typer.Option(help="In footage: the window length.")] = None,
    output_path: Annotated[
        Path | None, typer.Option("--out", "-o", help="The picture to write. Default: ./INPUT.explained.png.")
    ] = None,
    force: ForceOption = False,
    as_json: JsonOption = False,
) -> None:
    """Show why an input took its route: the rule, the detector's evidence, the votes and what was removed."""
    from spikegate.cli.input_paths import assume_calibrated_sensor, is_footage, is_recording
    from spikegate.cli.sample_selection import select_sample, select_window
    from spikegate.gateway import explain
    from spikegate.inputs import read_packets

    source.stat()
    path = output_path or Path(f"{source.resolve().stem}.explained.png")
    _check_picture_path(path, source, force)
    is_streamed = at_seconds is not None or hop or window
    if is_streamed and (index is not None or not is_recording(source)):
        message = f"{source}: --at, --hop and --window are for single recordings, and --index for datasets"
        raise ParameterError(message, "source", source)
    gateway = model_options.load_gateway(bundle, policy)
    with assume_calibrated_sensor(data_options, gateway.profile) as data_options:
        if is_streamed or (index is None and is_footage(source, data_options, gateway.profile)):
            if at_seconds is None and gateway.detector is None:
                raise ParameterError("the gateway has no detector to rank windows; select one with --at", "at")
            windows = gateway.windows(read_packets(source, **data_options.get_read_options()), hop, window=window)
            name, sample, _ = select_window(source, windows, gateway.detector, at_seconds)
        else:
            name, sample, _ = select_sample(source, data_options, gateway.profile, index)
    explanation = explain(gateway, sample)
    picture_path = _save_picture(explanation, path, is_required=output_path is not None)
    if as_json:
        print_json({"input": name, **explanation.as_dict(), "picture": picture_path and str(picture_path)})
        return
    print_line(name)
    print_text(f"\n{explanation}")
    if picture_path:
        print_line()
        print_line(f"picture: {picture_path}")


def _check_picture_path(path: Path, source: Path, force: bool) -> None:
    """Raise unless `path` is new, or a picture that this command wrote."""
    from spikegate.cli.output_files import check_outputs
    from spikegate.gateway import PICTURE_SOFTWARE

    is_earlier_picture = False
    if path.is_file():
        with path.open("rb") as file:
            is_earlier_picture = PICTURE_SOFTWARE.encode() in file.read(200)
    check_outputs([path], force or is_earlier_picture, inputs=[source])
    if is_earlier_picture and not force:
        print_diagnostic(f"note: this run replaces the earlier picture {path}")


def _save_picture(explanation: Explanation, path: Path, is_required: bool) -> Path | None:
    """Return `path`, or `None` if matplotlib is missing and the picture is not required."""
    try:
        explanation.save_picture(path)
    except ModuleNotFoundError as error:
        if is_required:
            raise
        print_diagnostic(f"note: {error}")
        return None
    return path
