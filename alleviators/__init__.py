"""Filters that remove an attack from a recording or an image. Each also works without a gateway."""

from typing import TYPE_CHECKING

from spikegate.utils import export_lazily

if TYPE_CHECKING:
    from spikegate.alleviators.background_activity import BackgroundActivityFilter
    from spikegate.alleviators.base import Filter
    from spikegate.alleviators.mask import MaskFilter
    from spikegate.alleviators.median import MedianFilter
    from spikegate.alleviators.purifier import Purifier, Purify
else:
    __getattr__, __dir__ = export_lazily(__name__)

__all__ = ["BackgroundActivityFilter", "Filter", "MaskFilter", "MedianFilter", "Purifier", "Purify"]
