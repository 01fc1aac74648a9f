"""Seeded, budgeted attacks. Each is called as `attack(model, samples, labels, seed=0)`."""

from typing import TYPE_CHECKING

from spikegate.utils import export_lazily

if TYPE_CHECKING:
    from spikegate.attacks.base import Attack, AttackResult
    from spikegate.attacks.distances import count_changed_events
    from spikegate.attacks.events.benign_perturbations import (
        EventRate,
        HarmlessChange,
        MainsFlicker,
        NewHotPixels,
        Vibration,
    )
    from spikegate.attacks.events.blend import Blend
    from spikegate.attacks.events.flickering_light import FlickeringLight
    from spikegate.attacks.events.gateway_aware import GatewayAware
    from spikegate.attacks.events.greedy_flips import GreedyFlips, MinimalEdits
    from spikegate.attacks.events.injection import Frame, Noise
    from spikegate.attacks.events.placement_search import Corner, Dash, MaskAwareDash
    from spikegate.attacks.events.query_search import QuerySearch
    from spikegate.attacks.events.replay import Recorded
    from spikegate.attacks.events.retiming import Retiming
    from spikegate.attacks.events.sparse_gradient import BlindSpot, SparseGradient
    from spikegate.attacks.images.carlini_wagner import CarliniWagner
    from spikegate.attacks.images.fgsm import FGSM
    from spikegate.attacks.images.gateway_aware import ImageGatewayAware
    from spikegate.attacks.images.gaussian_noise import GaussianNoise
    from spikegate.attacks.images.minimal_pgd import MinimalPGD
    from spikegate.attacks.images.pgd import PGD, ImageBlindSpot
    from spikegate.attacks.minimal import create_minimal_attack
    from spikegate.attacks.output_traits import OutputTraits
    from spikegate.attacks.registry import ATTACKS, register_attack
    from spikegate.attacks.target import Target
else:
    __getattr__, __dir__ = export_lazily(__name__)

__all__ = [
    "ATTACKS",
    "FGSM",
    "PGD",
    "Attack",
    "AttackResult",
    "Blend",
    "BlindSpot",
    "CarliniWagner",
    "Corner",
    "Dash",
    "EventRate",
    "FlickeringLight",
    "Frame",
    "GatewayAware",
    "GaussianNoise",
    "GreedyFlips",
    "HarmlessChange",
    "ImageBlindSpot",
    "ImageGatewayAware",
    "MainsFlicker",
    "MaskAwareDash",
    "MinimalEdits",
    "MinimalPGD",
    "NewHotPixels",
    "Noise",
    "OutputTraits",
    "QuerySearch",
    "Recorded",
    "Retiming",
    "SparseGradient",
    "Target",
    "Vibration",
    "count_changed_events",
    "create_minimal_attack",
    "register_attack",
]
