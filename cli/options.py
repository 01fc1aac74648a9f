"""Options that several commands share. A dataclass is a group, with one option per field.

An option has the name of the library's keyword. One that is not set is not passed, so the library's default applies.
"""

import dataclasses
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from spikegate.cli.errors import ExitStatus
from spikegate.utils import ParameterError

if TYPE_CHECKING:
    from spikegate.classifiers import Classifier
    from spikegate.gateway import Gateway

BundleArgument = Annotated[str, typer.Argument(help="A bundle, or a policy that needs no calibration.")]
ForceOption = Annotated[bool, typer.Option("--force", help="Replace existing files.")]
GroupsOption = Annotated[
    str | None,
    typer.Option(help="Each sample's person or session: a CSV file, or a regular expression on the file names."),
]
HopOption = Annotated[str | None, typer.Option(help="In footage: the interval between window starts.")]
ImportOption = Annotated[
    list[str] | None, typer.Option("--import", help="A module or .py file that registers your own filters or attacks.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON, for other programs.")]
PolicyOption = Annotated[str | None, typer.Option(help="A policy file or built-in name, instead of the stored policy.")]
SeedOption = Annotated[int, typer.Option(help="The random seed. The same seed gives the same result.")]
WindowOption = Annotated[
    str | None, typer.Option(help="Read the samples as unlabelled footage, in windows of this length, such as 300ms.")
]


def _create_option(panel: str, help: str, *names: str, **settings: Any) -> Any:
    return typer.Option(*names, help=help, rich_help_panel=panel, show_default=False, **settings)


def _parse_fraction(text: str) -> float:
    """Refuse a plain "1": it could mean 1% or 100%, and a maximum of 100% would pass anything."""
    is_percent = text.strip().endswith("%")
    with suppress(InvalidOperation):
        fraction = Decimal(text.strip().removesuffix("%")) / (100 if is_percent else 1)
        if 0 <= fraction < 1 or (is_percent and fraction == 1):
            return float(fraction)
    raise typer.BadParameter(f"write a percentage such as 5%, or a fraction below 1 such as 0.05; got {text!r}")


fraction_option = partial(typer.Option, parser=lambda value: _parse_fraction(str(value)), metavar="FRACTION")
_data, _encoding, _model = (partial(_create_option, panel) for panel in ("Data", "Encoding", "Model"))
_nir, _onnx, _remote = (partial(_create_option, f"{kind} models") for kind in ("NIR", "ONNX", "Remote"))
_limit = partial(
    _create_option, f"Limits (exit status {ExitStatus.UNMET_REQUIREMENT})", parser=_parse_fraction, metavar="FRACTION"
)


def _get_changed_fields(options: Any, excluded_names: Iterable[str] = ()) -> dict[str, Any]:
    return {
        field.name: value
        for field in dataclasses.fields(options)
        if (value := getattr(options, field.name)) != field.default and field.name not in excluded_names
    }


@dataclass(frozen=True)
class RunOptions:
    """How a calibration, an evaluation or an audit runs."""

    suite: Annotated[str, typer.Option(help="A suite file, or quick, default or thorough.")] = "default"
    seed: SeedOption = 0
    workers: Annotated[int | None, typer.Option(help="The number of concurrent jobs. Default: one per core.")] = None
    cluster: Annotated[str | None, typer.Option(help="A Ray cluster's address, for the attacks and sweeps.")] = None
    device: Annotated[str | None, typer.Option(help="The device for training and gradients, such as cuda.")] = None
    progress: Annotated[bool | None, typer.Option(help="Show progress. Default: on a terminal.")] = None
    pictures: Annotated[bool, typer.Option(help="Show a few of the samples in the HTML report.")] = True

    def to_keywords(self) -> dict[str, Any]:
        """Return the keyword arguments that `calibrate`, `evaluate` and `audit` share."""
        return _get_changed_fields(self, ["pictures"])


@dataclass(frozen=True)
class ReportOptions:
    """What an evaluation or an audit repeats, exports and requires."""

    seeds: Annotated[int, typer.Option(help="Repeat with this many seeds, and give the mean and the spread.")] = 1
    save_attacked: Annotated[Path | None, typer.Option(help="A new directory for the attacked samples.")] = None
    tables: Annotated[Path | None, typer.Option(help="A directory for each table as CSV, Markdown and LaTeX.")] = None
    min_worst_case: Annotated[float | None, _limit("The minimum worst-case accuracy, such as 50%.")] = None
    max_clean_loss: Annotated[float | None, _limit("The maximum clean accuracy loss, such as 1%.")] = None
    max_false_alarms: Annotated[float | None, _limit("The maximum false-alarm rate, such as 3%.")] = None
    min_certified: Annotated[float | None, _limit("The minimum proven accuracy, such as 75%.")] = None
    certified_budget: Annotated[float | None, _limit("The budget of --min-certified. Default: the report's.")] = None

    def to_keywords(self) -> dict[str, Any]:
        """Return the keyword arguments of `evaluate` and `audit`."""
        return {name: value for name, value in _get_changed_fields(self).items() if name in ("seeds", "save_attacked")}

    def get_limits(self) -> dict[str, float]:
        """Return the keyword arguments of `Requirements`."""
        return _get_changed_fields(self, ["seeds", "save_attacked", "tables"])


@dataclass(frozen=True)
class DataOptions:
    """How input files are read."""

    split: Annotated[str | None, _data("The split of a dataset to read, such as train or test.")] = None
    labels: Annotated[Path | None, _data("A table of file names and labels.")] = None
    class_order: Annotated[str | None, _data("numeric, text (0, 1, 10, 2), or the names with commas.")] = None
    width: Annotated[int | None, _data("The sensor's width, if the files do not state it.")] = None
    height: Annotated[int | None, _data("The sensor's height, if the files do not state it.")] = None
    format: Annotated[str | None, _data("The format of a recording whose suffix is wrong, such as csv.")] = None
    time_unit: Annotated[str | None, _data("The unit of the files' timestamps: s, ms, us or ns.")] = None
    columns: Annotated[str | None, _data("The order of unnamed columns, such as x,y,p,t.")] = None
    stream: Annotated[str | None, _data("The stream to read, if a file holds several.")] = None
    frame_step: Annotated[str | None, _data("The duration of one frame, in files of frames.")] = None
    convention: Annotated[str | None, _data("For AEDAT 2.0: upright, or stored for the raw bits.")] = None
    out_of_range: Annotated[str | None, _data("For events outside the sensor: error or drop.")] = None

    def get_read_options(self) -> dict[str, Any]:
        """Return the keyword arguments of `read_events`."""
        options = _get_changed_fields(self, self._get_dataset_fields())
        return {"step" if name == "frame_step" else name: value for name, value in options.items()}

    def get_dataset_options(self) -> dict[str, Any]:
        """Return the keyword arguments of `read_dataset`."""
        if self.format:
            message = f"--format {self.format} is for one recording, and a dataset's files need their suffixes; omit it"
            raise ParameterError(message, "format", self.format)
        options = self.get_read_options() | self._get_dataset_fields()
        if self.class_order and "," in self.class_order:
            options["class_order"] = [name.strip() for name in self.class_order.split(",")]
        return options

    def with_default_sensor(self, sensor_size: tuple[int, int] | None) -> DataOptions:
        """Return these options with a missing width or height taken from `sensor_size`."""
        if sensor_size is None:
            return self
        return dataclasses.replace(self, width=self.width or sensor_size[0], height=self.height or sensor_size[1])

    def reject_dataset_options(self, reason: str) -> None:
        """Raise a `ParameterError` that gives `reason` if an option that only datasets have is set."""
        for name, value in self._get_dataset_fields().items():
            raise ParameterError(f"--{name.replace('_', '-')} is for datasets, but {reason}; omit it", name, value)

    def _get_dataset_fields(self) -> dict[str, Any]:
        return {name: value for name in ("split", "labels", "class_order") if (value := getattr(self, name))}


@dataclass(frozen=True)
class ModelOptions:
    """The model, its encoding, its adapter's settings, and further classifiers."""

    model: Annotated[
        str,
        _model("An ONNX or NIR file, a URL, or module:attribute. End it with () to call a factory.", "--model", "-m"),
    ]
    layout: Annotated[str | None, _model("The order of the input's axes, such as TNCHW.")] = None
    output_layout: Annotated[str | None, _model("The order of the output's axes, such as TNK.")] = None
    model_output: Annotated[str | None, _model("The index or name of the output that holds the scores.")] = None
    readout: Annotated[str | None, _model("The reduction over time: sum, mean, max, last or first-spike.")] = None
    threshold: Annotated[float | None, _model("For one output neuron: class 1 is above this value.")] = None
    normalise: Annotated[tuple[str, str] | None, _model("Per channel, with commas.", metavar="MEAN STD")] = None
    batch_size: Annotated[int | None, _model("The maximum number of samples per model call.")] = None
    pad: Annotated[bool, _model("Pad every batch to --batch-size.", "--pad")] = False
    batched: Annotated[bool, _model("Call a function with a batch (default), or with each sample.")] = True
    eval_mode: Annotated[bool, _model("Call a torch network in eval mode (default).")] = True
    hardened: Annotated[str | None, _model("Your own robust classifier, instead of a trained one.")] = None
    classifier: Annotated[list[str] | None, _model("NAME=MODEL: a further classifier for the policy.")] = None
    imports: ImportOption = None

    steps: Annotated[int | None, _encoding("The number of time steps that the model takes.")] = None
    step: Annotated[str | None, _encoding("The duration of one step, such as 10ms.")] = None
    split_by: Annotated[
        str | None, _encoding("Frames of equal time, or of equal event count.", metavar="time|count")
    ] = None
    align: Annotated[str | None, _encoding("Where the first frame starts: window or first-event.")] = None
    drop_remainder: Annotated[bool, _encoding("Drop what does not fill a frame.", "--drop-remainder")] = False
    polarity: Annotated[str | None, _encoding("The channels: separate, merged or swapped.")] = None
    binary: Annotated[bool, _encoding("Cap each frame's counts at one.", "--binary")] = False
    crop: Annotated[tuple[int, int, int, int] | None, _encoding("The region to bin.", metavar="X Y WIDTH HEIGHT")] = (
        None
    )
    downsample: Annotated[int | None, _encoding("Sum square blocks of pixels of this side length.")] = None
    flip_x: Annotated[bool, _encoding("Mirror the columns.", "--flip-x")] = False
    flip_y: Annotated[bool, _encoding("Mirror the rows.", "--flip-y")] = False
    transpose: Annotated[bool, _encoding("Swap rows and columns.", "--transpose")] = False
    direct_coding: Annotated[bool, _encoding("Feed the same image in every step.", "--direct-coding")] = False
    rate_coding: Annotated[str | None, _encoding("Encode images as spikes: bernoulli or deterministic.")] = None
    coding_seed: Annotated[int | None, _encoding("The seed of --rate-coding bernoulli.")] = None

    framework: Annotated[str | None, _nir("The framework that exported the graph, for its neuron rules.")] = None
    dt: Annotated[str | None, _nir("The graph's time step, as 100us or in seconds.")] = None
    reset: Annotated[str | None, _nir("zero, subtract or subtract-late.")] = None
    multi_spike: Annotated[bool, _nir("Allow several spikes per step.", "--multi-spike")] = False
    floor: Annotated[float | None, _nir("The minimum membrane potential.")] = None

    state: Annotated[list[str] | None, _onnx("INPUT=OUTPUT: a state that is fed back at each step.")] = None
    providers: Annotated[list[str] | None, _onnx("An execution provider, as NAME or NAME,KEY=VALUE.")] = None
    model_threads: Annotated[int | None, _onnx("The threads of one model call.")] = None

    model_token_file: Annotated[Path | None, _remote("A file that holds the server's bearer token.")] = None
    model_token_variable: Annotated[str | None, _remote("An environment variable that holds that token.")] = None
    model_ca_file: Annotated[Path | None, _remote("The PEM certificates to trust.")] = None
    model_timeout: Annotated[str | None, _remote("The time limit of one request, such as 30s.")] = None
    model_retries: Annotated[int | None, _remote("How often a failed request is repeated.")] = None
    input_name: Annotated[str | None, _remote("The name of the model's input tensor.")] = None
    binary_tensors: Annotated[bool | None, _remote("The encoding of tensors.", "--binary-tensors/--json-tensors")] = (
        None
    )

    def load_model(self) -> Classifier:
        """Import the `--import` modules, and return the classifier of `--model`."""
        from spikegate.cli.model_loading import load_model
        from spikegate.cli.user_code import import_modules

        import_modules(self.imports)
        return load_model(self.model, _get_changed_fields(self, ["model", "hardened", "classifier", "imports"]))

    def load_classifiers(self) -> dict[str, Classifier]:
        """Return the classifiers of `--classifier` and `--hardened`, by name."""
        from spikegate.cli.model_loading import load_model, parse_assignments

        models = parse_assignments("classifier", self.classifier or [], "NAME=MODEL, such as backup=other.onnx")
        models |= {"hardened": self.hardened} if self.hardened else {}
        return {name: load_model(model) for name, model in models.items()}

    def load_gateway(self, bundle: str, policy: str | None = None, **options: Any) -> Gateway:
        """Return the model guarded by `bundle`, which may instead name a policy that needs no calibration.

        Args:
            bundle: A bundle's path, a policy file or a built-in policy's name.
            policy: A policy, or a bundle with the policy, that replaces that of `bundle`.
            **options: Further keyword arguments of `Gateway.load`.
        """
        from spikegate.cli.model_loading import load_gateway

        return load_gateway(bundle, self.load_model(), policy, self.load_classifiers(), **options)
