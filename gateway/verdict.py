"""The gateway's result for one input."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spikegate.detectors import Kind


@dataclass(frozen=True, eq=False)
class Verdict:
    """The prediction for one input, and how it was obtained. Equality ignores `start` and `alarm`.

    Attributes:
        label: `None` for no decision: a tie for the top score, a rejecting route, or a recording that is
            flooded, nearly empty or mostly outside its window.
        scores: `[classes]`; `None` if no classifier was called or it returns only labels.
        strength: The detector's estimate in [0, 1]; `None` if the gateway has no detector.
        attacked: Whether the detector flagged the input.
        kind: The kind of attack, if `attacked`.
        route: The name of the route that the input took.
        removed: For every filter that ran, in order, the number of events removed or pixel values changed.
            Before them, "overrun" counts any events outside the calibrated window.
        class_name: The name of `label`, if the calibration had class names.
        start: The start of a recording's window, in microseconds.
        alarm: In a stream, whether this window raised a debounced alarm.
        guarded: In shadow mode, where `label` and `scores` are the bare model's, the verdict that would have applied.
        certified_radius: No input within this distance gets another `label` from this gateway: a number of inserted
            and deleted events, or an L∞ distance. 0 if nothing is proven; `None` without a certified classifier.
    """

    label: int | None
    scores: NDArray[np.float32] | None
    strength: float | None
    attacked: bool
    kind: Kind | None
    route: str
    removed: Mapping[str, int] = field(default_factory=dict)
    class_name: str | None = None
    start: int | None = None
    alarm: bool = False
    guarded: Verdict | None = None
    certified_radius: int | float | None = None

    def as_dict(self) -> dict[str, Any]:
        """Return the fields as JSON-serializable values."""
        return vars(self) | {
            "scores": None if self.scores is None else self.scores.tolist(),
            "removed": dict(self.removed),
            "guarded": self.guarded and self.guarded.as_dict(),
        }

    @property
    def label_text(self) -> str:
        """The label and its class name, such as "label 2 (star)", or "no decision"."""
        suffix = f" ({self.class_name})" if self.class_name not in (None, str(self.label)) else ""
        return "no decision" if self.label is None else f"label {self.label}{suffix}"

    def __repr__(self) -> str:
        return f"<Verdict: {self}>"

    def __str__(self) -> str:
        parts = [self.label_text]
        if self.strength is not None:
            parts.append(f"{f'attacked ({self.kind})' if self.attacked else 'clean'}, strength {self.strength:.2f}")
        parts.append(f"route {self.route}")
        if self.certified_radius:
            unit = " events" if isinstance(self.certified_radius, int) else ""
            parts.append(f"certified radius {math.floor(1e4 * self.certified_radius) / 1e4:.10g}{unit}")
        parts += [f"{name} removed {count:,}" for name, count in self.removed.items()]
        if self.guarded:
            parts.append(f"guarded label {self.guarded.label} by route {self.guarded.route}")
        return ", ".join(parts + ["ALARM"] * self.alarm)

    def __eq__(self, other: object) -> bool:
        return self._compared_fields == other._compared_fields if isinstance(other, Verdict) else NotImplemented

    @property
    def _compared_fields(self) -> dict[str, Any]:
        return self.as_dict() | {"start": None, "alarm": None, "guarded": self.guarded}
