"""The attack that measures the least budget that breaks each sample."""

from spikegate.attacks.base import Attack
from spikegate.attacks.events.greedy_flips import MinimalEdits
from spikegate.attacks.images.minimal_pgd import MinimalPGD
from spikegate.inputs import InputKind


def create_minimal_attack(kind: InputKind) -> Attack:
    """Return the attack on samples of `kind` whose `sizes` are, where it succeeds, the least budgets that it found."""
    return MinimalEdits() if kind == "events" else MinimalPGD()
