"""Execution settings, and the stages whose identifiers seed jobs."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from spikegate.evaluation.execution.query_budget import MIN_QUERIES, QuotaName
from spikegate.utils import Keyword, NonNegativeInteger, ParameterError, PositiveInteger, ValidatedFields


@dataclass(frozen=True)
class ExecutionConfig(ValidatedFields):
    """The arguments of `calibrate` and `evaluate` that control how jobs run. `calibrate` documents each one."""

    seed: NonNegativeInteger = 0
    workers: PositiveInteger | None = None
    cluster: str | None = None
    device: str | None = None
    progress: bool | None = None
    max_queries: Annotated[int, Field(ge=MIN_QUERIES)] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.cluster is not None and self.max_queries is not None:
            raise ParameterError(
                t"a query budget allows one job at a time; omit {Keyword('cluster')} or {Keyword('max_queries')}",
                "max_queries",
                self.max_queries,
            )


@dataclass(frozen=True)
class Stage:
    """A group of jobs that run concurrently.

    Args:
        stage_id: Part of each job's seed and checkpoint name. Changing it changes every calibrated bundle.
        description: The progress bar's label, which affects no result.
        quota: The part of `max_queries` that the stage's trials may use.
    """

    stage_id: str
    description: str
    quota: QuotaName = "evaluation"
