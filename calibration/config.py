"""The settings of a calibration."""

import os
from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from spikegate.classifiers import Classifier
from spikegate.utils import Duration, Keyword, ParameterError, ValidatedFields


@dataclass(frozen=True)
class CalibrationConfig(ValidatedFields):
    """The arguments of `calibrate` that control what is fitted and resumed. `calibrate` documents each one."""

    window: Duration | None = None
    false_alarm_rate: Annotated[float, Field(ge=1e-9, le=0.5)] = 0.01
    alarms_per_hour: Annotated[float, Field(ge=1e-6, le=1e6)] | None = None
    latency_budget: Duration | None = None
    hardened: Classifier | None = None
    checkpoints: str | os.PathLike[str] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.alarms_per_hour is not None and self.window is None:
            raise ParameterError(
                t"{Keyword('alarms_per_hour')} requires footage; "
                t"pass the window length, such as {Keyword('window', '300ms')}",
                "alarms_per_hour",
                self.alarms_per_hour,
            )
