"""The adapter that encodes samples for a model on an inference server."""

import os
from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import Field

from spikegate.classifiers.adapters.axis_layout import AxisLayout, Readout, Threshold
from spikegate.classifiers.adapters.batching import Batching, Standardization, encode_batch
from spikegate.classifiers.adapters.remote.connection import Connection, ConnectionConfig
from spikegate.classifiers.adapters.remote.model import RemoteModel
from spikegate.classifiers.base import Classifier
from spikegate.inputs import Encoding, Events, Sample
from spikegate.utils import Duration, Flag, ModelError, ParameterError, PositiveInteger, validate_arguments


class RemoteClassifier(Classifier):
    """A classifier that queries a model over the Open Inference Protocol (KServe v2), as Triton and KServe serve it.

    Without an `encoding` it sends images or, if the model's input is named `events`, each recording as an `[N, 4]`
    table of t, x, y and p. The token is in no pickle, error or `repr`.

    Args:
        url: The server, such as "http://localhost:8000", or the model, such as ".../v2/models/digits/versions/2".
        name: The model's name, unless `url` has it.
        encoding: Converts samples to spikes.
        layout: The axis order of the input. By default "NTCHW" with an `encoding`, and else "NCHW".
        readout: The reduction of the output's time axis.
        threshold: For a model with one output neuron, the value of the readout above which the class is 1.
        input_name: The input's name, if the metadata has several or none. With none, the default is "input".
        output: The name or index of the scores or labels.
        output_layout: The order of N, T and K (classes) in the output, if it differs from the input's.
        normalise: `(mean, std)`, applied after the encoding.
        batch_size: The maximum number of samples per request. By default Triton's `max_batch_size`, or else about two
            million values. A fixed batch size in the metadata overrides it, and batches are padded to that.
        binary_tensors: Whether to use the binary tensor extension. By default, if the server lists it.
        timeout: The time limit of one attempt.
        retries: The number of further attempts after a timeout, a connection failure or status 429, 502, 503 or 504.
        token: A bearer token. Other processes, such as Ray workers, need one of the next two instead.
        token_file: A file that holds the token.
        token_variable: An environment variable that holds the token.
        ca_file: PEM certificates that verify an https server, instead of the system's.

    Raises:
        ParameterError: If an argument is invalid.
        ModelUnavailableError: If the server does not respond, now or in a later call.
        ModelError: If the model's metadata does not match the arguments, or the server refuses a request.
    """

    @validate_arguments
    def __init__(
        self,
        url: str,
        name: str | None = None,
        *,
        encoding: Encoding | None = None,
        layout: str | None = None,
        readout: Readout = "sum",
        threshold: Threshold | None = None,
        input_name: str | None = None,
        output: int | str = 0,
        output_layout: str | None = None,
        normalise: tuple[ArrayLike, ArrayLike] | None = None,
        batch_size: PositiveInteger | None = None,
        binary_tensors: Flag | None = None,
        timeout: Duration = "30s",
        retries: Annotated[int, Field(ge=0, le=100)] = 2,
        token: str | None = None,
        token_file: str | os.PathLike[str] | None = None,
        token_variable: str | None = None,
        ca_file: str | os.PathLike[str] | None = None,
    ) -> None:
        if sum(source is not None for source in (token, token_file, token_variable)) > 1:
            raise ParameterError("pass only one of token, token_file and token_variable", "token")
        self.encoding = encoding
        default_layout = None if encoding is None else "NTCHW"
        self.layout = AxisLayout.from_options(layout or default_layout, encoding, output_layout, readout, threshold)
        if encoding is not None and not self.layout.has_time:
            message = f"layout must include T, since one request holds all time steps; got {layout!r}"
            raise ParameterError(message, "layout", layout)
        self._standardization = Standardization.from_option(normalise)
        config = ConnectionConfig(timeout, retries, token_file, token_variable, ca_file, needs_token=token is not None)
        self._model = RemoteModel(Connection(config, token), url, name, input_name, output, binary_tensors)
        self.url = self._model.url
        self._takes_events = self._model.input.name == "events" and self._model.input.shape == [-1, 4]
        is_unbatched = self._takes_events or len(self._model.input.shape) == 3
        self._is_unbatched = is_unbatched and encoding is None and layout is None
        self._batching = Batching(1) if self._is_unbatched else self._resolve_batching(batch_size)

    def predict(self, samples: Sequence[Sample], key: bytes) -> NDArray[Any]:
        """Return the model's scores or labels. See `Classifier.predict`."""
        return self._batching.run_batches(
            lambda batch: self.layout.compute_class_scores(self._query_batch(batch, key)), samples, self.encoding
        )

    def is_ready(self) -> bool:
        """Return whether the server reports that the model can serve requests."""
        return self._model.is_ready()

    def _query_batch(self, samples: Sequence[Sample], key: bytes) -> NDArray[Any]:
        if self._takes_events and isinstance(recording := samples[0], Events):
            window = {"start": recording.start, "duration": recording.duration}
            # A gateway certifies only a stated window, and removes stray early events only from an inferred one.
            if recording.start_inferred and len(recording) and recording.t[0] == recording.start:
                del window["start"]
            return self._model.run_inference(np.column_stack(recording.columns), window).squeeze()[None]
        batch = encode_batch(samples, self.encoding, key)
        if self._standardization is not None:
            batch = self._standardization(batch)
        if self._is_unbatched:
            return self._model.run_inference(batch[0]).squeeze()[None]
        output = self._model.run_inference(self.layout.arrange_input(batch))
        # Servers that require a batch axis declare labels as [N, 1].
        if output.shape == (len(batch), 1) and output.dtype.kind in "iu" and self.layout.threshold is None:
            return output[:, 0]
        return self.layout.extract_scores(output, len(batch), self.encoding.steps if self.encoding else 1)

    def _resolve_batching(self, batch_size: int | None) -> Batching:
        """Check the declared shape against the layout and the encoding, and return the batching that it allows."""
        shape, steps = self._model.input.shape, self.encoding.steps if self.encoding else 1
        sizes = {axis: size for axis, size in zip(self.layout.axes, shape, strict=False) if size > 0}
        if len(shape) not in (0, len(self.layout.axes)) or sizes.get("T", steps) != steps:
            raise ModelError(
                f"{self.url} takes shape {shape}, which does not fit the layout {self.layout.input!r}"
                f"{f' with {steps} steps' if self.encoding else ''}; state its encoding and layout",
                "layout",
                self.layout.input,
            )
        for axis, size in sizes.items():
            if "N" in axis:
                return Batching(max(size // steps, 1) if "T" in axis else size, pad=True)
        return Batching(batch_size or self._model.max_batch_size)

    def __repr__(self) -> str:
        return f"<RemoteClassifier: {self.url}>"
