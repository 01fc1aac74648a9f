"""Train a SpikingJelly network, wrap it, and serve it from an ONNX file."""

import torch
from spikingjelly.activation_based import functional, neuron
from torch import nn

from spikegate import Gateway
from spikegate.classifiers import OnnxClassifier, TorchClassifier
from spikegate.classifiers.export import save_onnx
from spikegate.inputs import Binning, simulated_digits

recordings, labels = simulated_digits(320)
encoding = Binning(steps=6, step="50ms")

torch.manual_seed(0)
net = nn.Sequential(nn.Flatten(2), nn.Linear(2312, 64), neuron.LIFNode(step_mode="m"), nn.Linear(64, 10))
frames = torch.tensor(encoding.encode(recordings[:300])).transpose(0, 1)
optimizer = torch.optim.Adam(net.parameters(), lr=3e-3)
for _ in range(60):
    optimizer.zero_grad()
    nn.functional.cross_entropy(net(frames).sum(0), torch.tensor(labels[:300])).backward()
    optimizer.step()
    functional.reset_net(net)

model = TorchClassifier(net, encoding=encoding, layout="TNCHW")
save_onnx(model, "digits.onnx", sample=recordings[0])

gateway = Gateway(OnnxClassifier("digits.onnx"), policy="always-mask")
print("true:   ", labels[300:].tolist())
print("guarded:", [verdict.label for verdict in gateway.classify(recordings[300:])])
