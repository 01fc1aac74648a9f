"""Guard a rate-coded image classifier given as a plain function, and estimate the cost of each stage."""

import numpy as np
from sklearn.datasets import load_digits

from spikegate import Gateway, calibrate
from spikegate.attacks import FGSM
from spikegate.calibration import Suite, estimate_costs
from spikegate.classifiers import FunctionClassifier
from spikegate.classifiers.image_reference import train_image_reference

# Smaller than any built-in suite, so that this takes under a minute. For a deployment, omit `suite`.
SUITE = Suite.from_text(
    "{version: 1, extends: quick, effort: 0.1, samples: {training: 40, tuning: 30, evaluation: 20}}", kind="images"
)

digits = load_digits()
images = (digits.images * 255 / 16).astype(np.uint8).repeat(2, axis=1).repeat(2, axis=2)[:, None]
labels = digits.target
model = train_image_reference(images[:800], labels[:800], effort=0.1)

# The calibration has access only to the scores.
black_box_model = FunctionClassifier(lambda batch: model(batch).scores)
gateway = calibrate(black_box_model, images[800:1700], labels[800:1700], suite=SUITE)

# The attacker has the true gradients.
attack_result = FGSM(epsilon=0.15)(model, images[1700:], labels[1700:])
verdicts = gateway.classify(attack_result.samples)
print(f"bare accuracy:    {np.mean(~attack_result.success):.0%}")
print(f"guarded accuracy: {np.mean([verdict.label for verdict in verdicts] == labels[1700:]):.0%}")
print(f"flagged:          {np.mean([verdict.attacked for verdict in verdicts]):.0%}")

# Counting the model's operations needs the network itself.
print(estimate_costs(Gateway(model, gateway.policy, calibrated=gateway.calibrated), images[1700:1720]))
