"""Attack an snnTorch network that receives the same image in every step, as in snnTorch's tutorials."""

import snntorch as snn
import torch
from sklearn.datasets import load_digits
from snntorch import functional as snn_functional
from snntorch import surrogate, utils
from torch import nn

from spikegate.attacks import PGD
from spikegate.classifiers import TorchClassifier
from spikegate.inputs import DirectCoding

STEPS = 8

digits = load_digits()
images, labels = torch.tensor(digits.images[:, None] / 16, dtype=torch.float32), torch.tensor(digits.target)

torch.manual_seed(0)
net = nn.Sequential(
    nn.Flatten(),
    nn.Linear(64, 64),
    snn.Leaky(beta=0.9, spike_grad=surrogate.atan(), init_hidden=True),
    nn.Linear(64, 10),
    snn.Leaky(beta=0.9, spike_grad=surrogate.atan(), init_hidden=True, output=True),
)
optimizer, compute_loss = torch.optim.Adam(net.parameters(), lr=1e-2), snn_functional.ce_count_loss()
for _ in range(6):
    for batch in torch.randperm(1500).split(100):
        utils.reset(net)
        spikes = torch.stack([net(images[batch])[0] for _ in range(STEPS)])
        optimizer.zero_grad()
        compute_loss(spikes, labels[batch]).backward()
        optimizer.step()

# A layout without T calls the network once per step.
model = TorchClassifier(net, encoding=DirectCoding(steps=STEPS), layout="NCHW")
test_images, test_labels = images[1500:1600].numpy(), labels[1500:1600].numpy()
attacked = PGD(epsilon=0.1)(model, test_images, test_labels, seed=0).samples
print(f"bare accuracy: {(model(test_images).labels == test_labels).mean():.0%}")
print(f"accuracy under PGD: {(model(attacked).labels == test_labels).mean():.0%}")
