"""Guard a SpikingJelly network that reads frames of equal event count, as in SpikingJelly's gesture example."""

import torch
from spikingjelly.activation_based import functional, layer, neuron, surrogate
from torch import nn

from spikegate import Gateway
from spikegate.classifiers import TorchClassifier
from spikegate.inputs import Binning, simulated_digits


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv_fc = nn.Sequential(
            layer.Conv2d(2, 8, kernel_size=5, stride=3, bias=False),
            layer.BatchNorm2d(8),
            neuron.LIFNode(surrogate_function=surrogate.ATan(), detach_reset=True),
            layer.Flatten(),
            layer.Dropout(0.1),
            layer.Linear(8 * 10 * 10, 50),
            neuron.LIFNode(surrogate_function=surrogate.ATan(), detach_reset=True),
            layer.VotingLayer(5),
        )

    def forward(self, x):
        return self.conv_fc(x)


recordings, labels = simulated_digits(400)
encoding = Binning(steps=4, split_by="count")  # SpikingJelly's frames_number=4, split_by="number"
frames, targets = torch.tensor(encoding.encode(recordings[:300])), torch.tensor(labels[:300])

torch.manual_seed(0)
net = Net()
functional.set_step_mode(net, "m")
optimizer = torch.optim.Adam(net.parameters(), lr=1e-2)
for _ in range(12):
    for batch in torch.randperm(300).split(30):
        optimizer.zero_grad()
        firing_rates = net(frames[batch].transpose(0, 1)).mean(0)
        nn.functional.mse_loss(firing_rates, nn.functional.one_hot(targets[batch], 10).float()).backward()
        optimizer.step()
        functional.reset_net(net)

model = TorchClassifier(net, encoding=encoding, layout="TNCHW", readout="mean")
verdicts = Gateway(model, policy="always-mask").classify(recordings[300:])
print(f"bare accuracy: {(model(recordings[300:]).labels == labels[300:]).mean():.0%}")
print(f"guarded accuracy: {([verdict.label for verdict in verdicts] == labels[300:]).mean():.0%}")
