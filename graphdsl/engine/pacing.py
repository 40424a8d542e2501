"""A compiled call cannot be interrupted, so each is given only as many batches as take a moment."""

import time

from graphdsl.engine.parallel import Cluster
from graphdsl.engine.passes import Pass

_SECONDS_PER_CALL = 0.3
_MOST_GROWTH = 16
_MOST_STEPS = 2**20


class Pace:
    """Learns how many of a pass's batches fit in a call. The size of a call never changes the result."""

    def __init__(self, batches: Pass, cluster: Cluster) -> None:
        self._batches, self._cluster, self._count = batches, cluster, 1

    def advance(self) -> int:
        start = time.perf_counter()
        done = self._batches.advance(self._count)
        if done:
            fitting = int(done * _SECONDS_PER_CALL / (time.perf_counter() - start))
            # A call that ran out of batches says little about how many more would have fitted.
            if done == self._count or fitting < done:
                self._count = max(1, min(fitting, done * _MOST_GROWTH, _MOST_STEPS))
            self._count = self._cluster.least(self._count)
        return done
