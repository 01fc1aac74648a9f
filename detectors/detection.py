"""The detector's result for one input, and the layout of its network's outputs."""

import math
from dataclasses import dataclass, field
from typing import Literal, get_args

type Kind = Literal["noise", "hot_pixels", "structured", "subtle"]
# The order indexes the outputs of stored networks, so it is part of the bundle format.
KINDS: tuple[Kind, ...] = get_args(Kind.__value__)

# The network's outputs: the evidence of an attack, the logit of its size, and a score for each kind.
EVIDENCE_INDEX, SIZE_INDEX, FIRST_KIND_INDEX = 0, 1, 2
OUTPUT_COUNT = FIRST_KIND_INDEX + len(KINDS)

# Every calibration maps its threshold to this strength, so a hand-written policy suits any bundle.
ATTACKED_STRENGTH = 0.2


@dataclass(frozen=True)
class Detection:
    """The detector's result for one input.

    Attributes:
        strength: From 0 (typical clean input) to 1 (a very large perturbation).
        attacked: True exactly when `strength >= ATTACKED_STRENGTH`.
        kind: The kind of attack, or `None` if not `attacked`.
        margin: The evidence minus the threshold, scaled so that typical clean input has -1. Stream alarms sum it.
    """

    strength: float
    attacked: bool
    kind: Kind | None
    margin: float = field(default=math.nan, repr=False, compare=False)
