"""One small network, written in each framework and wrapped by each adapter.

T, N, C, H and W all differ, and the weights are multiples of 1/8, so that every sum is exact.
"""

from unittest import mock

import numpy as np
import pytest
import torch
from torch import nn

from spikegate.classifiers import FunctionClassifier, OnnxClassifier, TorchClassifier
from spikegate.inputs import Binning
from support import make_random_events

STEPS, HEIGHT, WIDTH, HIDDEN, CLASSES = 7, 5, 6, 11, 4
FEATURES = 2 * HEIGHT * WIDTH
ENCODING = Binning(steps=STEPS, step="10ms")
# No potential equals it, so frameworks agree whether they test with > or >=.
THRESHOLD = 1 + 1 / 16

_rng = np.random.default_rng(0)
HIDDEN_WEIGHTS = _rng.integers(-4, 6, (HIDDEN, FEATURES)).astype(np.float32) / 8
READOUT_WEIGHTS = _rng.integers(-8, 9, (CLASSES, HIDDEN)).astype(np.float32) / 8


def make_recordings(count=3, first_seed=0):
    return [make_random_events(first_seed + seed, 90, WIDTH, HEIGHT, STEPS * 10_000) for seed in range(count)]


def compute_expected_scores(frames):
    """Integrate-and-fire neurons that reset to zero, and a summed linear readout, on `[N, T, C, H, W]`."""
    potentials, scores = 0, 0
    for frame in frames.swapaxes(0, 1):
        potentials = potentials + frame.reshape(len(frame), -1) @ HIDDEN_WEIGHTS.T
        spikes = potentials > THRESHOLD
        potentials = potentials * ~spikes
        scores = scores + spikes @ READOUT_WEIGHTS.T
    return scores


class FunctionModule(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, inputs):
        return self.function(inputs)


def make_linear(weight):
    layer = nn.Linear(*weight.shape[::-1], bias=False)
    layer.weight.data = torch.tensor(weight)
    return layer


def make_spikingjelly_network(step_mode):
    neuron = pytest.importorskip("spikingjelly.activation_based.neuron")
    neurons = neuron.IFNode(v_threshold=THRESHOLD, step_mode=step_mode)
    return nn.Sequential(nn.Flatten(-3), make_linear(HIDDEN_WEIGHTS), neurons, make_linear(READOUT_WEIGHTS))


def make_snntorch_network():
    neurons = pytest.importorskip("snntorch").Leaky(1.0, THRESHOLD, reset_mechanism="zero", init_hidden=True)
    return nn.Sequential(nn.Flatten(), make_linear(HIDDEN_WEIGHTS), neurons, make_linear(READOUT_WEIGHTS))


class SnntorchLoop(nn.Module):
    """As in snnTorch's tutorials: batch-first input, and time-first outputs in a tuple."""

    def __init__(self):
        super().__init__()
        self.first, self.second = make_linear(HIDDEN_WEIGHTS), make_linear(READOUT_WEIGHTS)
        self.neurons = pytest.importorskip("snntorch").Leaky(1.0, THRESHOLD, reset_mechanism="zero")

    def forward(self, frames):
        potentials, trace, outputs = self.neurons.init_leaky(), [], []
        for frame in frames.unbind(1):
            spikes, potentials = self.neurons(self.first(frame), potentials)
            trace.append(potentials)
            outputs.append(self.second(spikes))
        return torch.stack(trace), torch.stack(outputs)


def make_sinabs_network(**squeeze_options):
    sinabs = pytest.importorskip("sinabs")
    neurons = (sinabs.layers.IAFSqueeze if squeeze_options else sinabs.layers.IAF)(
        spike_threshold=torch.tensor(THRESHOLD),
        spike_fn=sinabs.activation.SingleSpike,
        reset_fn=sinabs.activation.MembraneReset(),
        **squeeze_options,
    )
    return nn.Sequential(nn.Flatten(-3), make_linear(HIDDEN_WEIGHTS), neurons, make_linear(READOUT_WEIGHTS))


def import_norse():
    """Norse 1.1 decorates functions with `torch.jit.script`, which torch 2.16 removed. They run uncompiled too."""
    with mock.patch.object(torch.jit, "script", lambda function: function, create=True):
        return pytest.importorskip("norse.torch")


def make_norse_network(cell):
    norse = import_norse()
    neurons = (norse.IAFCell if cell else norse.IAF)(norse.IAFParameters(v_th=torch.tensor(THRESHOLD)))
    return norse.SequentialState(nn.Flatten(-3), make_linear(HIDDEN_WEIGHTS), neurons, make_linear(READOUT_WEIGHTS))


def make_nir_graph():
    nir = pytest.importorskip("nir")
    return nir.NIRGraph.from_list(
        nir.Flatten({"input": np.array([2, HEIGHT, WIDTH])}, start_dim=0),
        nir.Linear(HIDDEN_WEIGHTS),
        nir.IF(r=np.ones(HIDDEN), v_threshold=np.full(HIDDEN, THRESHOLD)),
        nir.Linear(READOUT_WEIGHTS),
    )


def parse_onnx_model(text):
    """Serialize a model in ONNX's text format, which may use the constants first, second and threshold."""
    import onnx

    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 18]> {text}')
    constants = {"first": HIDDEN_WEIGHTS.T, "second": READOUT_WEIGHTS.T, "threshold": np.float32(THRESHOLD)}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(v, name) for name, v in constants.items())
    return model.SerializeToString()


def _format_step_graph(batch):
    return f"""step (float[{batch}, {HIDDEN}] v, float[{batch}, 2, {HEIGHT}, {WIDTH}] frame)
        => (float[{batch}, {HIDDEN}] next_v, float[{batch}, {CLASSES}] out) {{
        flat = Flatten(frame)
        current = MatMul(flat, first)
        charged = Add(v, current)
        fired = Greater(charged, threshold)
        spikes = Cast<to = 1>(fired)
        decrement = Mul(charged, spikes)
        next_v = Sub(charged, decrement)
        out = MatMul(spikes, second)
    }}"""


def make_onnx_step_model(batch="N"):
    """One step, with the frame as first input and the scores as last output."""
    state, frame = f"float[{batch}, {HIDDEN}] v", f"float[{batch}, 2, {HEIGHT}, {WIDTH}] frame"
    return parse_onnx_model(_format_step_graph(batch).replace(f"{state}, {frame}", f"{frame}, {state}"))


def make_onnx_sequence_model(batch="N"):
    return parse_onnx_model(f"""sequence (float[{STEPS}, {batch}, 2, {HEIGHT}, {WIDTH}] frames)
        => (float[{STEPS}, {batch}, {CLASSES}] outs) {{
        count = Shape<start = 1, end = 2>(frames)
        hidden = Constant<value_ints = [{HIDDEN}]>()
        shape = Concat<axis = 0>(count, hidden)
        zeros = ConstantOfShape(shape)
        last_v, outs = Scan<num_scan_inputs = 1, body = {_format_step_graph(batch)}>(zeros, frames)
    }}""")


def _wrap_network(net, layout, **options):
    return TorchClassifier(net, encoding=ENCODING, layout=layout, **options)


def _make_nir_classifier():
    graph = make_nir_graph()
    from spikegate.classifiers import NirClassifier

    return NirClassifier(graph, encoding=ENCODING, dt=1, reset="zero")


WITH_GRADIENTS = {
    "spikingjelly one step": lambda: _wrap_network(make_spikingjelly_network("s"), "NCHW"),
    "spikingjelly sequence": lambda: _wrap_network(make_spikingjelly_network("m"), "TNCHW", batch_size=2),
    "spikingjelly float64": lambda: _wrap_network(make_spikingjelly_network("m").double(), "TNCHW"),
    "snntorch one step": lambda: _wrap_network(make_snntorch_network(), "NCHW"),
    "snntorch loop": lambda: _wrap_network(SnntorchLoop(), "NTF", output=1, output_layout="TNK"),
    "sinabs": lambda: _wrap_network(make_sinabs_network(), "NTCHW", batch_size=2),
    "sinabs fixed batch": lambda: _wrap_network(make_sinabs_network(batch_size=2), "(NT)CHW"),
    "norse one step": lambda: _wrap_network(make_norse_network(cell=True), "NCHW"),
    "norse sequence": lambda: _wrap_network(make_norse_network(cell=False), "TNCHW"),
    "nir": _make_nir_classifier,
}
ADAPTERS = WITH_GRADIENTS | {
    "function of events": lambda: FunctionClassifier(lambda batch: compute_expected_scores(ENCODING.encode(batch))),
    "function of one recording": lambda: FunctionClassifier(
        lambda recording: compute_expected_scores(ENCODING.encode([recording])), batched=False
    ),
    "function, time last": lambda: FunctionClassifier(
        lambda spikes: compute_expected_scores(np.moveaxis(spikes, -1, 1)), encoding=ENCODING, layout="NCHWT"
    ),
    "onnx sequence": lambda: OnnxClassifier(
        make_onnx_sequence_model(), encoding=ENCODING, layout="TNCHW", batch_size=4
    ),
    "onnx fixed batch": lambda: OnnxClassifier(make_onnx_sequence_model(2), encoding=ENCODING, layout="TNCHW"),
    "onnx one step": lambda: OnnxClassifier(make_onnx_step_model(), encoding=ENCODING, layout="NCHW", output="out"),
    "onnx one step, fixed batch": lambda: OnnxClassifier(
        make_onnx_step_model(2), encoding=ENCODING, layout="NCHW", state={"v": "next_v"}
    ),
}
