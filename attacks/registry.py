"""The attacks that a suite can name."""

from collections.abc import Callable

from spikegate.attacks.base import Attack
from spikegate.attacks.events import (
    benign_perturbations,
    blend,
    flickering_light,
    gateway_aware,
    greedy_flips,
    injection,
    placement_search,
    query_search,
    replay,
    retiming,
    sparse_gradient,
)
from spikegate.attacks.images import carlini_wagner, fgsm, gaussian_noise, minimal_pgd, pgd
from spikegate.attacks.images import gateway_aware as image_gateway_aware
from spikegate.utils import Registry

ATTACKS: Registry[Attack] = Registry(
    "attack",
    {
        "noise": injection.Noise,
        "sparse_gradient": sparse_gradient.SparseGradient,
        "frame": injection.Frame,
        "corner": placement_search.Corner,
        "dash": placement_search.Dash,
        "mf_aware_dash": placement_search.MaskAwareDash,
        "greedy": greedy_flips.GreedyFlips,
        "minimal_edits": greedy_flips.MinimalEdits,
        "blend": blend.Blend,
        "retiming": retiming.Retiming,
        "blind_spot": sparse_gradient.BlindSpot,
        "gateway_aware": gateway_aware.GatewayAware,
        "query_search": query_search.QuerySearch,
        "light": flickering_light.FlickeringLight,
        "recorded": replay.Recorded,
        "mains_flicker": benign_perturbations.MainsFlicker,
        "event_rate": benign_perturbations.EventRate,
        "vibration": benign_perturbations.Vibration,
        "new_hot_pixels": benign_perturbations.NewHotPixels,
        "gaussian": gaussian_noise.GaussianNoise,
        "fgsm": fgsm.FGSM,
        "pgd": pgd.PGD,
        "minimal_pgd": minimal_pgd.MinimalPGD,
        "carlini_wagner": carlini_wagner.CarliniWagner,
        "image_blind_spot": pgd.ImageBlindSpot,
        "image_gateway_aware": image_gateway_aware.ImageGatewayAware,
    },
)


def register_attack(name: str, factory: Callable[..., Attack]) -> None:
    """Register a custom attack, so that suites can name it.

    Args:
        name: The attack's name in a suite: one word.
        factory: A class or function that takes the suite entry's settings as keywords and returns the attack.

    Raises:
        ParameterError: If `name` is malformed or built in, or `factory` is not callable.
    """
    ATTACKS.register(name, factory)
