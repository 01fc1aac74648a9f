"""Guard a model given as a plain function: a nearest-centroid classifier of per-pixel event counts."""

import numpy as np

from spikegate import Gateway
from spikegate.classifiers import FunctionClassifier
from spikegate.inputs import simulated_digits

recordings, labels = simulated_digits(320)
counts = np.array([recording.pixel_counts() for recording in recordings[:300]])
centroids = np.array([counts[labels[:300] == digit].mean(axis=0) for digit in range(10)])


def compute_scores(recording):
    return -np.square(centroids - recording.pixel_counts()).sum(axis=(1, 2))


gateway = Gateway(FunctionClassifier(compute_scores, batched=False), policy="always-mask")
print("true:   ", labels[300:].tolist())
print("guarded:", [verdict.label for verdict in gateway.classify(recordings[300:])])
