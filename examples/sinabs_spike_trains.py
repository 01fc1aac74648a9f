"""Attack a sinabs network for 1-D spike trains from a simulated cochlea. It needs sinabs: see docs/models.md."""

import sinabs
import sinabs.layers as sl
import torch
from torch import nn

from spikegate.attacks import SparseGradient
from spikegate.classifiers import TorchClassifier
from spikegate.inputs import Binning, simulated_sounds

trains, labels = simulated_sounds(340, width=64)
encoding = Binning(steps=10, step="30ms")
rasters, targets = torch.tensor(encoding.encode(trains[:300])).flatten(2), torch.tensor(labels[:300])

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(64, 64), sl.LIF(tau_mem=3.0), nn.Linear(64, 10), sl.ExpLeak(tau_mem=3.0))
optimizer = torch.optim.Adam(net.parameters(), lr=1e-2)
for _ in range(10):
    for batch in torch.randperm(300).split(50):
        sinabs.reset_states(net)
        optimizer.zero_grad()
        nn.functional.cross_entropy(net(rasters[batch]).sum(1), targets[batch]).backward()
        optimizer.step()

model = TorchClassifier(net, encoding=encoding, layout="NTF")  # [N, T, 64]
attacked = SparseGradient()(model, trains[300:], labels[300:], seed=0).samples
print(f"bare accuracy: {(model(trains[300:]).labels == labels[300:]).mean():.0%}")
print(f"accuracy under attack: {(model(attacked).labels == labels[300:]).mean():.0%}")
