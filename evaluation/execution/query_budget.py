"""A hard limit on the number of model queries.

Each stage has a fixed quota, and within a stage only one job queries the model. Results therefore depend neither on
the number of workers nor on whether the run was resumed.
"""

import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

type QuotaName = Literal[
    "predictions", "validation", "surrogate", "mirror", "detector", "sweep", "harmless", "evader", "evaluation"
]

# The remainder covers the model fingerprint and the cost estimate, which use about 100 queries.
_QUOTA_FRACTIONS: dict[QuotaName, float] = {
    "predictions": 0.15,
    "validation": 0.02,
    "surrogate": 0.18,
    "mirror": 0.02,
    "detector": 0.08,
    "sweep": 0.18,
    "harmless": 0.05,
    "evader": 0.05,
    "evaluation": 0.21,
}
MIN_QUERIES = 2000


class QueryLimitError(Exception):
    """Raised instead of the query that would exceed the current limit."""


class QueryBudget(threading.local):
    """Counts each thread's queries against that thread's limit.

    Args:
        max_queries: The total that the quotas divide, or `None` for no limit.
    """

    def __init__(self, max_queries: int | None = None) -> None:
        self.max_queries = max_queries
        self.query_count = 0
        self._limit = math.inf

    def __reduce__(self) -> tuple[type, tuple[int | None]]:
        """Unpickle with no recorded queries, as on a new thread."""
        return QueryBudget, (self.max_queries,)

    def get_quota(self, name: QuotaName) -> float:
        """Return the number of queries in the quota `name`, which is infinite without `max_queries`."""
        return math.inf if self.max_queries is None else int(_QUOTA_FRACTIONS[name] * self.max_queries)

    def clamp_to_quota(self, name: QuotaName, item_count: int, queries_per_item: int = 1) -> int:
        """Return how many of `item_count` items fit in the quota `name`."""
        return int(min(item_count, self.get_quota(name) / queries_per_item))

    @contextmanager
    def limit_queries(self, max_count: float) -> Iterator[None]:
        """Allow the block at most `max_count` queries, within any enclosing limit."""
        outer_limit = self._limit
        self._limit = min(outer_limit, self.query_count + max_count)
        try:
            yield
        finally:
            self._limit = outer_limit

    def record_queries(self, count: int) -> None:
        """Add `count` queries to this thread's total.

        Raises:
            QueryLimitError: If they would exceed the current limit. Nothing is then added.
        """
        if self.query_count + count > self._limit:
            raise QueryLimitError
        self.query_count += count
