"""Train a small SNN on simulated recordings, calibrate a gateway for it, and attack both."""

from spikegate import Gateway, calibrate
from spikegate.attacks import MaskAwareDash
from spikegate.calibration import Suite
from spikegate.classifiers.reference import train_reference
from spikegate.inputs import Binning, simulated_digits

# Smaller than any built-in suite, so that this takes under a minute. For a deployment, omit `suite`.
SUITE = Suite.from_text("""
version: 1
attacks: [noise, dash, mf_aware_dash]
filters: [baf, mf, purify]
hardened: false
effort: 0.15
samples: {training: 10, tuning: 20, evaluation: 20}
""")

recordings, labels = simulated_digits(720)
model = train_reference(recordings[:400], labels[:400], encoding=Binning(steps=10, step="30ms"), epochs=10)

calibrate(model, recordings[400:700], labels[400:700], suite=SUITE).save("example.spikegate")

gateway = Gateway.load("example.spikegate", model)
print(gateway.policy, gateway.report, sep="\n")
attack_result = MaskAwareDash()(model, recordings[700:], labels[700:])
verdicts = gateway.classify(attack_result.samples)
print("bare:   ", (attack_result.answers == labels[700:]).mean())
print("guarded:", ([verdict.label for verdict in verdicts] == labels[700:]).mean())
