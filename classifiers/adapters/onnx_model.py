"""The adapter for ONNX models, which onnxruntime runs without torch."""

import dataclasses
import json
import os
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import ArrayLike, NDArray

from spikegate.classifiers.adapters.axis_layout import AxisLayout, Readout, Threshold
from spikegate.classifiers.adapters.batching import Batching, Standardization, encode_batch
from spikegate.classifiers.adapters.consistency import ConsistencyCheck
from spikegate.classifiers.base import Classifier
from spikegate.inputs import Binning, DirectCoding, Encoding, RateCoding, Sample
from spikegate.utils import (
    FileFormatError,
    Keyword,
    ModelError,
    ParameterError,
    PositiveInteger,
    format_unknown_name,
    validate_arguments,
)

type Provider = str | tuple[str, Mapping[str, Any]]

METADATA_KEY = "spikegate"
# The serialized key under which a tensor names the file that holds its values.
_EXTERNAL_DATA_KEY = b"\n\x08location"

# The keys are stored in ONNX files.
_ENCODING_CLASSES: dict[str, Any] = {"Binning": Binning, "DirectCoding": DirectCoding, "RateCoding": RateCoding}
_DTYPES = {"float": "float32", "double": "float64"} | {
    name: name for name in ("float16", "bool", "uint8", "int8", "int16", "int32", "int64")
}


class OnnxClassifier(Classifier):
    """A classifier that runs an ONNX model. A file written by `save_onnx` needs only `model`.

    A pickle contains the model itself, so it runs on a machine that does not have the file. The first query raises
    `ModelError` if a sample's scores depend on the rest of its batch.

    Args:
        model: The file's path, or its bytes.
        encoding: Converts samples to spikes. `None` uses the saved encoding, or else plain images.
        layout: The axis order of the first input. Without T, the model is one time step of the network, and its
            other inputs are state that starts at zero.
        readout: The reduction of the output's time axis.
        threshold: For a model with one output neuron, the value of the readout above which the class is 1.
        output: The name of the scores, or their index among the outputs that `state` does not name.
        output_layout: The order of N, T and K (classes) in the output, if it differs from the input's.
        state: Maps each state input to the output that holds its next value. By default they pair up in order.
        normalise: `(mean, std)`, applied after the encoding.
        batch_size: The maximum number of samples per call. The default is 1, since rounding depends on the batch
            size and can flip a spike. A fixed batch size in the file overrides it, and batches are padded to that.
        providers: onnxruntime's execution providers: names, `(name, options)` tuples, or a mapping of names to options.
        threads: onnxruntime's intra-operator thread count.

    Raises:
        FileNotFoundError: If the file does not exist.
        FileFormatError: If the file or its metadata is corrupt.
        ParameterError: If an argument is invalid.
        ModelError: If the model's inputs do not match the arguments.
    """

    @validate_arguments
    def __init__(
        self,
        model: str | os.PathLike[str] | bytes,
        *,
        encoding: Encoding | None = None,
        layout: str | None = None,
        readout: Readout = "sum",
        threshold: Threshold | None = None,
        output: int | str = 0,
        output_layout: str | None = None,
        state: Mapping[str, str] | None = None,
        normalise: tuple[ArrayLike, ArrayLike] | None = None,
        batch_size: PositiveInteger | None = None,
        providers: Sequence[Provider] | Mapping[str, Mapping[str, Any]] = ("CPUExecutionProvider",),
        threads: PositiveInteger = 1,
    ) -> None:
        path = None if isinstance(model, bytes) else Path(model).expanduser().absolute()
        self._content = model if isinstance(model, bytes) else Path(model).expanduser().read_bytes()
        # onnxruntime finds external weights only beside a path.
        self._path = path if _EXTERNAL_DATA_KEY in self._content else None
        self.name = "the ONNX model" if isinstance(model, bytes) else os.fspath(model)
        self._providers, self._thread_count = _parse_providers(providers), threads
        self._session = self._create_session()
        saved_encoding, saved_layout = self._read_metadata()
        self.encoding = saved_encoding if encoding is None else encoding
        self.layout = AxisLayout.from_options(layout or saved_layout, self.encoding, output_layout, readout, threshold)
        self._standardization = Standardization.from_option(normalise)
        self._is_single_step = self.encoding is not None and not self.layout.has_time

        self._input, *state_inputs = (self._parse_input(node) for node in self._session.get_inputs())
        if self._input.shape and len(self._input.shape) != len(self.layout.axes):
            raise ModelError(
                f"{self.name} takes shape {self._input.format_shape()}, which does not fit the layout "
                f"{self.layout.input!r}; state its encoding and layout",
                "layout",
                self.layout.input,
            )
        self._output_name, self._state_outputs = self._resolve_outputs(state_inputs, output, state)
        fixed_batch_size = self._find_fixed_batch_size()
        self._batching = Batching(fixed_batch_size or batch_size or 1, pad=fixed_batch_size is not None)
        self._consistency = ConsistencyCheck(self.layout, self._batching, is_encoded=self.encoding is not None)
        # The network in a file from `save_onnx` was checked before its export.
        self._needs_check = self.layout.input != saved_layout

    def predict(self, samples: Sequence[Sample], key: bytes) -> NDArray[Any]:
        """Return the model's scores or labels. See `Classifier.predict`."""
        return self._batching.run_batches(lambda batch: self._compute_scores(batch, key), samples, self.encoding)

    def _compute_scores(self, samples: Sequence[Sample], key: bytes) -> NDArray[Any]:
        batch = encode_batch(samples, self.encoding, key)
        if self._needs_check and self._consistency.is_due(len(batch)):
            self._consistency.run(partial(self._run_model, dataclasses.replace(self.layout, readout="sum")), batch)
        return self.layout.compute_class_scores(self._run_model(self.layout, batch))

    def _run_model(self, layout: AxisLayout, batch: NDArray[np.float32]) -> NDArray[Any]:
        if self._standardization is not None:
            batch = self._standardization(batch)
        if not self._is_single_step:
            return layout.extract_scores(self._run_session(batch, {})[0], len(batch), batch.shape[1])
        state = {spec.name: spec.create_zeros(len(batch)) for spec in self._state_outputs}
        outputs = []
        for frame in batch.swapaxes(0, 1):
            output, *next_state = self._run_session(frame, state)
            state = dict(zip(state, next_state, strict=True))
            outputs.append(layout.extract_step_output(output, len(batch)))
        return layout.reduce_time(np.stack(outputs))

    def _run_session(self, batch: NDArray[np.float32], state: dict[str, NDArray[Any]]) -> list[NDArray[Any]]:
        arranged = self.layout.arrange_input(batch)
        sizes = zip(self._input.shape, arranged.shape, strict=False)
        if any(expected not in (None, actual) for expected, actual in sizes):
            raise ModelError(
                f"{self.name} takes shape {self._input.format_shape()}, but these samples give "
                f"{list(arranged.shape)} as {self.layout.input}; check the sensor size, encoding and layout"
            )
        inputs = np.ascontiguousarray(arranged, self._input.dtype)
        if inputs.dtype.kind != "f" and not np.array_equal(inputs, arranged):
            raise ModelError(f"{self.name} takes {inputs.dtype}, which cannot hold these inputs; check the encoding")
        output_names = [self._output_name, *self._state_outputs.values()]
        try:
            return self._session.run(output_names, {self._input.name: inputs, **state})
        except Exception as error:  # onnxruntime's errors share no other base.
            raise ModelError(f"{self.name} failed on shape {list(inputs.shape)}: {_summarize_error(error)}") from error

    def _create_session(self) -> Any:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = self._thread_count
        options.log_severity_level = 4
        for provider, _ in self._providers:
            if provider not in (available := onnxruntime.get_available_providers()):
                raise ParameterError(format_unknown_name("provider", provider, available), "providers", provider)
        try:
            session = onnxruntime.InferenceSession(
                self._path or self._content, options, self._providers, enable_fallback=0
            )
        except Exception as error:
            message = f"{self.name} is damaged or is not an ONNX model: {_summarize_error(error)}"
            raise FileFormatError(message) from error
        if not session.get_inputs():
            raise ModelError(f"{self.name} has no input")
        return session

    def _read_metadata(self) -> tuple[Encoding | None, str | None]:
        try:
            text = self._session.get_modelmeta().custom_metadata_map.get(METADATA_KEY)
            if text is None:
                return None, None
            metadata = json.loads(text)
            if metadata["encoding"] is None:
                return None, metadata["layout"]
            ((class_name, fields),) = metadata["encoding"].items()
            _validate_encoding_name(class_name)
            return _ENCODING_CLASSES[class_name](**fields), metadata["layout"]
        except (AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
            raise FileFormatError(f"{self.name} has damaged spikegate metadata: {error}") from error

    def _parse_input(self, node: Any) -> _InputSpec:
        dtype = _DTYPES.get(node.type.removeprefix("tensor(").removesuffix(")"))
        if dtype is None:
            raise ModelError(f"{self.name} takes {node.name} as {node.type}; export it with float32 inputs")
        return _InputSpec(node.name, tuple(size if isinstance(size, int) else None for size in node.shape), dtype)

    def _resolve_outputs(
        self, state_inputs: list[_InputSpec], output: int | str, state: Mapping[str, str] | None
    ) -> tuple[str, dict[_InputSpec, str]]:
        """Return the name of the scores, and the name of the output that feeds each state input."""
        input_names = [spec.name for spec in state_inputs]
        if input_names and not self._is_single_step:
            raise ModelError(
                f"{self.name} has the additional inputs {input_names}; if it is one time step with its state, "
                "pass an encoding and a layout without T, such as 'NCHW'"
            )
        output_names = [node.name for node in self._session.get_outputs()]
        candidates = [name for name in output_names if name not in (state or {}).values()]
        scores_name = dict(enumerate(candidates)).get(output) if isinstance(output, int) else output
        if scores_name is None or scores_name not in output_names:
            message = f"output must be one of {output_names} in {self.name}, or an index; got {output!r}"
            raise ParameterError(message, "output", output)
        scores_type = self._session.get_outputs()[output_names.index(scores_name)].type
        if not scores_type.startswith("tensor("):
            raise ModelError(
                t"the output {scores_name!r} of {self.name} is a {scores_type}, not a tensor; select another with "
                t"{Keyword('output')}, or export the model without ZipMap",
                "output",
                output,
            )
        if state is None:
            remaining = [name for name in output_names if name != scores_name]
            state = dict(zip(input_names, remaining, strict=True)) if len(remaining) == len(input_names) else {}
        if set(state) != set(input_names) or not set(state.values()) <= set(output_names):
            message = f"state must map each of the inputs {input_names} of {self.name} to one of {output_names}"
            raise ParameterError(message, "state", state)
        if any(spec.shape.count(None) > 1 for spec in state_inputs):
            raise ModelError(f"{self.name} has a state input with several dynamic axes; export it with only N dynamic")
        return scores_name, {spec: state[spec.name] for spec in state_inputs}

    def _find_fixed_batch_size(self) -> int | None:
        for axis, size in zip(self.layout.axes, self._input.shape, strict=False):
            if "N" in axis and size:
                return max(size // self.encoding.steps, 1) if self.encoding and "T" in axis else size
        return None

    def __getstate__(self) -> dict[str, Any]:
        state = {name: value for name, value in vars(self).items() if name != "_session"}
        if self._path is not None:
            import onnx

            model = onnx.load_from_string(self._content)
            onnx.load_external_data_for_model(model, os.fspath(self._path.parent))
            state.update(_content=model.SerializeToString(), _path=None)
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._session = self._create_session()


def serialize_metadata(encoding: Encoding | None, layout: str) -> str:
    """Return `encoding` and `layout` as the JSON that `OnnxClassifier` reads under `METADATA_KEY`.

    Raises:
        ParameterError: If `encoding` is not one of the built-in encodings.
    """
    serialized_encoding = None
    if encoding is not None:
        _validate_encoding_name(class_name := type(encoding).__name__)
        serialized_encoding = {class_name: dataclasses.asdict(encoding)}  # type: ignore[call-overload]
    return json.dumps({"encoding": serialized_encoding, "layout": layout})


@dataclasses.dataclass(frozen=True)
class _InputSpec:
    """An input of the graph. `None` in `shape` is a dynamic axis."""

    name: str
    shape: tuple[int | None, ...]
    dtype: str

    def create_zeros(self, batch_size: int) -> NDArray[Any]:
        return np.zeros([batch_size if size is None else size for size in self.shape], self.dtype)

    def format_shape(self) -> str:
        return f"[{', '.join('any' if size is None else str(size) for size in self.shape)}]"


def _parse_providers(providers: Any) -> list[tuple[str, dict[str, Any]]]:
    entries = providers.items() if isinstance(providers, Mapping) else providers
    parsed: list[tuple[str, dict[str, Any]]] = []
    for entry in [entries] if isinstance(entries, str) else entries:
        match entry:
            case str():
                parsed.append((entry, {}))
            case (str() as name, Mapping() as options):
                parsed.append((name, dict(options)))
            case _:
                message = f"providers must contain names or (name, options) tuples; got {entry!r}"
                raise ParameterError(message, "providers", entry)
    return parsed


def _validate_encoding_name(class_name: str) -> None:
    if class_name not in _ENCODING_CLASSES:
        message = f"encoding must be one of {', '.join(_ENCODING_CLASSES)} in an ONNX file; got {class_name!r}"
        raise ParameterError(message, "encoding", class_name)


def _summarize_error(error: Exception) -> str:
    return " ".join(str(error).rpartition(" : ")[2].split())[-200:]
