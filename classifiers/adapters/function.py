"""The adapter for any callable: a framework without its own adapter, a simulator or a chip."""

import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spikegate.classifiers.adapters.axis_layout import AxisLayout, Readout, Threshold
from spikegate.classifiers.adapters.batching import Batching, copy_to_array, encode_batch
from spikegate.classifiers.base import Classifier
from spikegate.inputs import Encoding, Events, Sample
from spikegate.utils import ParameterError, PositiveInteger, validate_arguments


class FunctionClassifier(Classifier):
    """A classifier that calls a function.

    Args:
        fn: Maps a batch to `[N, classes]` scores or `[N]` labels (-1 for no decision). The batch is a list of
            `Events` or one `[N, C, H, W]` image array. `fn` is called by one thread at a time, and must reset any
            state of its own.
        encoding: If set, the batch is instead a float32 array of spikes.
        layout: The axis order of the spikes. It must include T.
        readout: If set, `fn` returns an output with a time axis, which this reduces.
        threshold: For a model with one output neuron, the value above which the class is 1.
        output_layout: With `readout`, the order of N, T and K (classes) in the output, if it differs from the input's.
        batch_size: The maximum number of samples per call.
        pad: Whether to pad each batch to exactly `batch_size`.
        batched: If false, `fn` takes one sample, with no N axis, and returns its scores or label.

    Raises:
        ParameterError: If an argument is invalid, or `layout` does not match `encoding`.
    """

    @validate_arguments
    def __init__(
        self,
        fn: Callable[[Any], Any],
        *,
        encoding: Encoding | None = None,
        layout: str = "NTCHW",
        readout: Readout | None = None,
        threshold: Threshold | None = None,
        output_layout: str | None = None,
        batch_size: PositiveInteger | None = None,
        pad: bool = False,
        batched: bool = True,
    ) -> None:
        if not callable(fn):
            raise ParameterError(f"fn must be a function of a batch; got {type(fn).__name__}", "fn", fn)
        self.fn = fn
        self.encoding = encoding
        input_layout = None if encoding is None and layout == "NTCHW" else layout
        self.layout = AxisLayout.from_options(input_layout, encoding, output_layout, readout or "sum", threshold)
        self._has_readout = readout is not None or output_layout is not None
        if encoding is not None and not self.layout.has_time:
            message = f"layout must include T, since fn receives all time steps in one call; got {layout!r}"
            raise ParameterError(message, "layout", layout)
        self.batched = batched
        self._batching = Batching(batch_size, pad, max_values=2**24)
        self._lock = threading.RLock()

    def predict(self, samples: Sequence[Sample], key: bytes) -> NDArray[Any]:
        """Return the scores or labels of `fn`. See `Classifier.predict`."""
        query = self._query_batch if self.batched else self._query_per_sample
        outputs = self._batching.run_batches(lambda batch: query(batch, key), samples, self.encoding)
        return outputs if self.layout.threshold is None else self.layout.compute_class_scores(outputs)

    def _query_batch(self, samples: Sequence[Sample], key: bytes) -> NDArray[Any]:
        return self._apply_readout(self._call_function(self._build_argument(samples, key)), len(samples))

    def _query_per_sample(self, samples: Sequence[Sample], key: bytes) -> list[NDArray[Any]]:
        outputs = []
        for sample in samples:
            argument = self._build_argument([sample], key)
            if isinstance(argument, list):
                argument = argument[0]
            elif "N" in self.layout.axes:
                argument = argument.squeeze(self.layout.axes.index("N"))
            output = self._call_function(argument)
            if self._has_readout and "N" in self.layout.output_axes:
                output = np.expand_dims(output, min(self.layout.output_axes.index("N"), output.ndim))
            outputs.append(self._apply_readout(output, 1).squeeze())
        return outputs

    def _apply_readout(self, output: NDArray[Any], sample_count: int) -> NDArray[Any]:
        if not self._has_readout:
            return output
        return self.layout.extract_scores(output, sample_count, 1 if self.encoding is None else self.encoding.steps)

    def _build_argument(self, samples: Sequence[Sample], key: bytes) -> Any:
        if self.encoding is None and isinstance(samples[0], Events):
            return list(samples)
        return np.ascontiguousarray(self.layout.arrange_input(encode_batch(samples, self.encoding, key)))

    def _call_function(self, argument: Any) -> NDArray[Any]:
        # The copy is made under the lock, since `fn` may reuse its output buffer.
        with self._lock:
            return copy_to_array(self.fn(argument))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_lock"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.RLock())
