"""The served model's tensors: a request's input as a sample, and a verdict's fields as outputs."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

from spikegate.gateway import Gateway, Verdict
from spikegate.inputs import Events, InputKind, Sample, as_sample, read_events
from spikegate.networks import InferenceRequest, OutgoingTensor, TensorMetadata, decode_tensor
from spikegate.server.config import ServerConfig
from spikegate.utils import Keyword, LimitError, ParameterError, format_unknown_name


@dataclass(frozen=True)
class ModelSignature:
    """The input and the outputs of a served gateway.

    Attributes:
        kind: The kind of input.
        shape: `(channels, height, width)`, with -1 for any size.
        max_events: The limit on a recording's event count.
    """

    kind: InputKind
    shape: tuple[int, int, int]
    max_events: int

    @classmethod
    def from_gateway(cls, gateway: Gateway, config: ServerConfig) -> Self:
        """Return the signature of `gateway`.

        Raises:
            ParameterError: If the sensor size in `config` contradicts the calibration, or is missing without one.
        """
        width, height = Keyword("width"), Keyword("height")
        if profile := gateway.profile:
            if config.width not in (None, profile.shape[2]) or config.height not in (None, profile.shape[1]):
                size = f"{profile.shape[2]}x{profile.shape[1]}"
                raise ParameterError(t"the bundle was calibrated on {size}; omit {width} and {height}", "width")
            return cls(profile.kind, profile.shape, config.max_events)
        kind = gateway.model.encoding.accepts if gateway.model.encoding else gateway.policy.accepts
        if kind == "images" or not (kind or config.width):
            return cls("images", (-1, -1, -1), config.max_events)
        if config.width is None or config.height is None:
            raise ParameterError(t"without a calibration, state the sensor's {width} and {height}", "width")
        return cls("events", (2, config.height, config.width), config.max_events)

    @cached_property
    def input(self) -> TensorMetadata:
        """The metadata of the input."""
        if self.kind == "events":
            return TensorMetadata(name="events", datatype="INT64", shape=[-1, 4])
        return TensorMetadata(name="image", datatype="FP32", shape=list(self.shape))

    def get_outputs(self, label_only: bool) -> Mapping[str, TensorMetadata]:
        """Return the metadata of each output, by name."""
        return {"label": self._outputs["label"]} if label_only else self._outputs

    def decode_sample(self, request: InferenceRequest, binary_data: memoryview) -> Sample:
        """Return the input of `request`, whose JSON is followed by `binary_data`.

        Raises:
            SpikegateError: If the input is invalid or exceeds a limit.
        """
        [tensor] = request.inputs
        if tensor.name != self.input.name:
            raise ParameterError(format_unknown_name("input", tensor.name, [self.input.name]), "inputs")
        if self.kind == "images":
            image = decode_tensor(request.inputs, 0, binary_data)
            return as_sample(image[0] if image.ndim == 4 and len(image) == 1 else image)
        if tensor.shape[1:] != [4] or "INT" not in tensor.datatype:
            message = f"events must be INT64 [N, 4] (t, x, y, p); got {tensor.datatype!r} {tensor.shape}"
            raise ParameterError(message, "inputs")
        if tensor.shape[0] > self.max_events:
            raise LimitError(f"the request has {tensor.shape[0]:,} events, above the limit of {self.max_events:,}")
        t, x, y, p = decode_tensor(request.inputs, 0, binary_data).T
        window = {name: (request.parameters or {}).get(name) for name in ("start", "duration")}
        return Events(t=t, x=x, y=y, p=p, width=self.shape[2], height=self.shape[1], **window)

    def read_recording(self, data: bytes, options: Mapping[str, Any]) -> Events:
        """Return the recording in the camera file `data`, given keyword `options` of `read_events`.

        Raises:
            SpikegateError: If the file is invalid or exceeds a limit, or the gateway takes images.
        """
        if self.kind != "events":
            raise ParameterError("this model takes images, not camera files; send the tensor `image` to /infer")
        return read_events(data, width=self.shape[2], height=self.shape[1], max_events=self.max_events, **options)

    def select_outputs(self, request: InferenceRequest | None, label_only: bool) -> list[tuple[TensorMetadata, bool]]:
        """Return the outputs that `request` selects, each with whether its encoding is binary.

        Raises:
            ParameterError: If it names an output that is unknown or withheld.
        """
        available = self.get_outputs(label_only)
        is_binary = bool(request and request.parameters and request.parameters.get("binary_data_output"))
        if request is None or not request.outputs:
            return [(metadata, is_binary) for metadata in available.values()]
        selected = []
        for output in request.outputs:
            if output.name not in available:
                raise ParameterError(format_unknown_name("output", output.name, available), "outputs")
            selected.append((available[output.name], bool((output.parameters or {}).get("binary_data", is_binary))))
        return selected

    @cached_property
    def _outputs(self) -> dict[str, TensorMetadata]:
        # A size of -1 marks a number that may be absent, or the scores.
        declarations = {
            "label": ("INT64", 1),
            "scores": ("FP32", -1),
            "strength": ("FP64", -1),
            "attacked": ("BOOL", 1),
            "kind": ("BYTES", 1),
            "route": ("BYTES", 1),
            "removed": ("BYTES", 1),
            "class_name": ("BYTES", 1),
            "start": ("INT64", -1),
            "alarm": ("BOOL", 1),
            "guarded": ("BYTES", 1),
            "certified_radius": ("INT64" if self.kind == "events" else "FP64", -1),
        }
        return {
            name: TensorMetadata(name=name, datatype=datatype, shape=[size])
            for name, (datatype, size) in declarations.items()
        }


def encode_verdict(verdict: Verdict, outputs: list[tuple[TensorMetadata, bool]]) -> list[OutgoingTensor]:
    """Return the fields of `verdict` that `outputs` name. `None` is -1 as a label, "" as text and else no values."""
    fields = verdict.as_dict() | {"label": -1 if verdict.label is None else verdict.label}
    tensors = []
    for metadata, is_binary in outputs:
        value = fields[metadata.name]
        if metadata.datatype == "BYTES":
            values = [json.dumps(value) if isinstance(value, dict) else value or ""]
        else:
            values = value if isinstance(value, list) else [] if value is None else [value]
        tensors.append(OutgoingTensor(metadata.name, metadata.datatype, [len(values)], values, is_binary))
    return tensors
