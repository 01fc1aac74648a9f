"""The samples that a report holds in memory for its HTML page."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class AttackExample:
    """A sample with its `label`, before (`clean`) and after (`attacked`) the attack titled `attack`."""

    attack: str
    label: int
    clean: Any
    attacked: Any


@dataclass(frozen=True)
class ReportSamples:
    """Clean samples to time and examples to show in the HTML report. No bundle, JSON or pickle holds them."""

    clean: Sequence[Any] = field(default=(), compare=False)
    examples: Sequence[AttackExample] = field(default=(), compare=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return ReportSamples, ()
