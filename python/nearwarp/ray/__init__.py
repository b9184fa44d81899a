"""Indexes, k-means and joins over several GPUs, on Ray actors that each hold one. It needs the `ray` extra."""

from ._fleet import ShardUnavailableError
from ._index import ShardedIndex
from ._joins import deduplicate, duplicate_groups, knn_graph, pairs_within
from ._kmeans import kmeans

__all__ = [
    "ShardUnavailableError",
    "ShardedIndex",
    "deduplicate",
    "duplicate_groups",
    "kmeans",
    "knn_graph",
    "pairs_within",
]
