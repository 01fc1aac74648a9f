"""The adapter for torch networks: SpikingJelly, snnTorch, sinabs, Norse, or any `nn.Module`."""

import inspect
import itertools
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor, nn

from spikegate.classifiers.adapters.axis_layout import AxisLayout, Readout, Threshold
from spikegate.classifiers.adapters.batching import (
    Batching,
    Standardization,
    compute_max_batch_values,
    copy_to_array,
    encode_batch,
)
from spikegate.classifiers.adapters.consistency import ConsistencyCheck, Inputs, differ_systematically
from spikegate.classifiers.adapters.pytorch.final_activation import (
    FinalActivation,
    compute_logits,
    detect_final_activation,
)
from spikegate.classifiers.adapters.pytorch.layout_validation import (
    find_fixed_batch_size,
    validate_layout,
    validate_step_count,
)
from spikegate.classifiers.adapters.pytorch.neuron_state import acquire_network, get_network_lock
from spikegate.classifiers.adapters.pytorch.snapshot import NetworkSnapshot
from spikegate.classifiers.base import Classifier
from spikegate.inputs import Encoding, Sample
from spikegate.networks import Differentiable
from spikegate.utils import ModelError, ParameterError, PositiveInteger, validate_arguments


class TorchClassifier(Classifier):
    """A classifier that runs a torch network, on the device and in the float type of its parameters.

    The network's neurons are reset before and after each query. Its mode and parameters are left unchanged.
    The first query raises `ModelError` if a sample's scores depend on the rest of its batch or on earlier calls.

    Args:
        net: The network.
        encoding: Converts samples to spikes. `None` passes plain `[N, C, H, W]` images.
        layout: The input's axis order, such as "TNCHW" or "NTF". Without T, `net` is called once per time step.
            If its `forward` then has a parameter named `state`, as in Norse, it must return `(output, state)`, and
            receives that state in the next step.
        readout: The reduction of the output's time axis.
        threshold: For a network with one output neuron, the value of the readout above which the class is 1.
        output: The index or key of the scores, if `net` returns a tuple or a dictionary.
        output_layout: The order of N, T and K (classes) in the output, if it differs from the input's.
        normalise: `(mean, std)`, applied after the encoding.
        batch_size: The maximum number of samples per call.
        pad: Whether to pad each batch to exactly `batch_size`.
        eval_mode: Whether to run `net` in evaluation mode, instead of its current mode.

    Raises:
        ParameterError: If an argument is invalid.
        ModelError: If the network's neurons contradict `layout` or `encoding`.
    """

    @validate_arguments
    def __init__(
        self,
        net: nn.Module,
        *,
        encoding: Encoding | None = None,
        layout: str | None = None,
        readout: Readout = "sum",
        threshold: Threshold | None = None,
        output: int | str = 0,
        output_layout: str | None = None,
        normalise: tuple[ArrayLike, ArrayLike] | None = None,
        batch_size: PositiveInteger | None = None,
        pad: bool = False,
        eval_mode: bool = True,
    ) -> None:
        if not isinstance(net, nn.Module):
            raise ParameterError(
                f"net must be a torch.nn.Module; got {type(net).__name__}. "
                "Load a state dict into its network first, or wrap a function in FunctionClassifier",
                "net",
                net,
            )
        self.net = net
        self.encoding = encoding
        self.layout = AxisLayout.from_options(layout, encoding, output_layout, readout, threshold)
        self.output = output
        self.eval_mode = eval_mode
        self.standardization = Standardization.from_option(normalise)
        if encoding is not None:
            validate_layout(net, self.layout)
        if fixed_batch_size := find_fixed_batch_size(net, None if encoding is None else encoding.steps):
            batch_size, pad = fixed_batch_size, True
        device = next((str(parameter.device) for parameter in net.parameters()), None)
        self.batching = Batching(batch_size, pad, compute_max_batch_values(device))
        self._consistency = ConsistencyCheck(self.layout, self.batching, is_encoded=encoding is not None)
        self._is_single_step = encoding is not None and not self.layout.has_time
        self._optional_parameters = _list_state_candidates(net)
        self._state_name = "state" if "state" in self._optional_parameters else None
        self._final_activation: FinalActivation | None = None
        self._is_activation_detected = False

    def predict(self, samples: Sequence[Sample], key: bytes) -> NDArray[Any]:
        """Return the network's scores or labels. See `Classifier.predict`."""

        def query_batch(batch: Sequence[Sample]) -> Tensor:
            inputs = torch.from_numpy(encode_batch(batch, self.encoding, key))
            self._check_behavior(inputs)
            return self.layout.compute_class_scores(self._query_network(inputs, self.layout, self._state_name))

        with torch.no_grad():
            return self.batching.run_batches(query_batch, samples, self.encoding)

    def differentiable(self) -> Differentiable:
        """Return the network's forward function. Gradients reach the input, and never the parameters.

        If the network ends in a softmax, a log-softmax or a sigmoid, the function returns the values before it.
        """
        return Differentiable(self._compute_differentiable_scores, self.encoding)

    def compute_scores(self, inputs: Tensor) -> Tensor:
        """Run the network without locking it or resetting its neurons.

        Args:
            inputs: `[N, T, C, H, W]` spikes or, without an encoding, `[N, C, H, W]` images.

        Returns:
            `[N, classes]` scores.

        Raises:
            ModelError: If the network's output does not match the declared options.
        """
        return self.layout.compute_class_scores(self._run_network(inputs, self.layout, self._state_name))

    def _run_network(self, inputs: Tensor, layout: AxisLayout, state_name: str | None) -> Tensor:
        """The network receives copies, and its outputs are copied, since it may change any tensor in place."""
        if self.standardization is not None:
            inputs = self.standardization(inputs)

        def call_network(batch: Tensor, **arguments: Any) -> Any:
            return self.net(layout.arrange_input(batch).clone(memory_format=torch.contiguous_format), **arguments)

        if not self._is_single_step:
            output = self._select_output(call_network(inputs)).clone()
            return layout.extract_scores(output, inputs.shape[0], inputs.shape[1])
        outputs: list[Tensor] = []
        state_arguments: dict[str, Any] = {state_name: None} if state_name else {}
        for frame in inputs.unbind(1):
            result = call_network(frame, **state_arguments)
            if state_name:
                if not isinstance(result, tuple) or len(result) < 2:
                    raise ModelError("a network whose forward takes state= must return (output, state)")
                state_arguments = {state_name: result[-1]}
            outputs.append(layout.extract_step_output(self._select_output(result).clone(), frame.shape[0]))
        return layout.reduce_time(torch.stack(outputs))

    def _query_network(self, inputs: Tensor, layout: AxisLayout, state_name: str | None) -> Tensor:
        with acquire_network(self.net, eval_mode=self.eval_mode):
            tensors = itertools.chain(self.net.parameters(), self.net.buffers())
            reference = next((tensor for tensor in tensors if tensor.is_floating_point()), inputs)
            return self._run_network(inputs.to(reference.device, reference.dtype), layout, state_name)

    def _compute_differentiable_scores(self, inputs: Tensor) -> Tensor:
        if self.encoding is not None and self.encoding.accepts == "images":
            pixels = inputs.detach().clamp(0, 1).float().cpu().numpy()
            spikes = torch.from_numpy(self.encoding.encode(list(pixels))).to(inputs)
            # A step's expected input equals the pixel's value: exact for direct coding, straight-through for rates.
            inputs = spikes + (inputs - inputs.detach()).unsqueeze(1)
        batch_size = self.batching.compute_batch_size(inputs[0].numel())
        scores = []
        for batch in inputs.split(batch_size) if len(inputs) > batch_size else [inputs]:
            sample_count = len(batch)
            if self.batching.pad:
                batch = torch.cat([batch, batch.detach()[-1:].expand(batch_size - sample_count, *batch.shape[1:])])
            scores.append(self._query_logits(batch)[:sample_count])
        return torch.cat(scores).to(inputs.device, torch.float32)

    def _query_logits(self, inputs: Tensor) -> Tensor:
        query = partial(self._query_network, layout=self.layout, state_name=self._state_name)
        # A `TorchFunctionMode`, such as the operation counter, must observe one call and no probe.
        if torch.overrides.has_torch_function((inputs,)):
            return self.layout.compute_class_scores(query(inputs))
        self._check_behavior(inputs)
        if not self._is_activation_detected:
            with torch.inference_mode(False), torch.enable_grad():
                probe = torch.cat([torch.zeros_like(inputs[:1]), inputs[1:].detach()]).requires_grad_()
                self._final_activation = detect_final_activation(query(probe))
            self._is_activation_detected = True
        if self._final_activation is None:
            return self.layout.compute_class_scores(query(inputs))
        logits, threshold = compute_logits(partial(query, inputs), self._final_activation, self.layout.threshold)
        return replace(self.layout, threshold=threshold).compute_class_scores(logits)

    def _check_behavior(self, inputs: Tensor) -> None:
        """Probe the network before its first use. Each probe starts from the same state, and leaves no trace."""
        if not self._consistency.is_due(len(inputs)):
            return
        layout = replace(self.layout, readout="sum")
        # On a GPU, a probability above 1 fails an assertion from which the process cannot recover.
        is_on_cpu = all(parameter.is_cpu for parameter in self.net.parameters())
        max_value = torch.inf if is_on_cpu or inputs.max() > 1 else 1.0

        def query(*batches: Inputs, state_name: str | None = self._state_name) -> NDArray[Any]:
            try:
                probes = [torch.tensor(batch).clamp(max=max_value) for batch in batches]
                outputs = [self._query_network(probe, layout, state_name) for probe in probes]
                return copy_to_array(outputs[-1])
            finally:
                snapshot.restore()

        def compute_gradient(batch: Inputs) -> NDArray[Any]:
            try:
                # torch warns about layers without gradients, which a plain query must not report.
                with torch.inference_mode(False), torch.enable_grad(), warnings.catch_warnings(action="ignore"):
                    probe = torch.tensor(batch, requires_grad=True)
                    outputs = self._query_network(probe, layout, self._state_name)[1].flatten()
                    # Unequal weights, since probabilities have a constant sum.
                    weights = torch.linspace(1, 2, len(outputs)).to(outputs)
                    return torch.autograd.grad(outputs, probe, weights)[0].numpy()
            finally:
                snapshot.restore()

        with get_network_lock(self.net), torch.no_grad():
            if self._consistency.is_due(len(inputs)):
                # A first call completes any lazy initialization, which the snapshot must not undo.
                self._query_network(inputs, layout, self._state_name)
                snapshot = NetworkSnapshot(self.net)
                self._consistency.run(
                    query,
                    inputs.detach().float().cpu().numpy(),
                    compute_gradient=compute_gradient,
                    check_more=partial(self._check_state, query),
                )

    def _check_state(self, query: Callable[..., NDArray[Any]], inputs: Inputs) -> None:
        """Raise if neuron state is never advanced, is lost between steps, or survives between calls."""
        query_once = partial(query, inputs)
        if not self._is_single_step and (self.encoding is None or self.encoding.steps > 1):
            validate_step_count(self.net, self.layout, query_once)
        for name in self._optional_parameters if self._is_single_step and self._state_name is None else ():
            if _changes_result(query_once, partial(query_once, state_name=name)):
                raise ModelError(
                    f"the network's forward takes its state as {name!r}, so it would be lost after each step; "
                    "name that parameter 'state', and return (output, state)"
                )
        if any(_changes_result(query_once, partial(query, earlier, inputs)) for earlier in (inputs, 0 * inputs)):
            raise ModelError(
                "the network's scores depend on earlier calls, so a module keeps state; "
                "give that module a reset() method that clears it"
            )

    def _select_output(self, result: Any) -> Tensor:
        if isinstance(result, tuple | Mapping):
            try:
                result = result[self.output]  # type: ignore[index]
            except LookupError, TypeError:
                choices = list(result) if isinstance(result, Mapping) else list(range(len(result)))
                message = f"output must be one of {choices}; got {self.output!r}"
                raise ModelError(message, "output", self.output) from None
        if not isinstance(result, Tensor):
            raise ModelError(
                f"the network must return a tensor, alone or in a tuple or dict; got {type(result).__name__}"
            )
        return result


def _list_state_candidates(network: nn.Module) -> list[str]:
    """Return the parameters of `forward`, after the input, that are named `state` or default to `None`."""
    if isinstance(network, torch.jit.ScriptModule):
        return []
    parameters, children = list(inspect.signature(network.forward).parameters.values()), list(network.children())
    names = [parameter.name for parameter in parameters[1:] if parameter.name == "state" or parameter.default is None]
    # A wrapper, such as `DataParallel` or the result of `torch.compile`, forwards its keywords to its only child.
    if not names and len(children) == 1 and any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
        return _list_state_candidates(children[0])
    return names


def _changes_result(query: Callable[[], NDArray[Any]], query_variant: Callable[[], NDArray[Any]]) -> bool:
    try:
        return differ_systematically(query, query_variant)
    except Exception:  # A variant that the network refuses cannot cause a wrong score.
        return False
