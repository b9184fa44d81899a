"""Which shard holds an id. Saved folders depend on it, so it never changes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def positions_by_shard(ids: NDArray[np.uint64], shards: int) -> list[NDArray[Any]]:
    """For each shard, where its ids are. Multiplying spreads ids that have a common stride."""
    owners = (ids * _GOLDEN >> np.uint64(32)) * np.uint64(shards) >> np.uint64(32)
    return [np.flatnonzero(owners == shard) for shard in range(shards)]
