"""Fits a gateway to a model: data splits, training, the threshold and the policy search."""

from typing import TYPE_CHECKING

from spikegate.utils import export_lazily

if TYPE_CHECKING:
    from spikegate.calibration.workflow import calibrate
    from spikegate.evaluation import Prices, Suite, estimate_costs, evaluate
else:
    __getattr__, __dir__ = export_lazily(__name__)

__all__ = ["Prices", "Suite", "calibrate", "estimate_costs", "evaluate"]
