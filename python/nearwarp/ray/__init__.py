"""Indexes and k-means over several GPUs, on Ray actors that each hold one. It needs the package's `ray` extra."""

from ._fleet import ShardUnavailableError
from ._index import ShardedIndex
from ._kmeans import kmeans

__all__ = ["ShardUnavailableError", "ShardedIndex", "kmeans"]
