"""Vector search on NVIDIA GPUs and on CPUs.

Every call takes NumPy arrays or anything with DLPack, and returns its results where its queries were.

>>> import numpy as np, nearwarp
>>> index = nearwarp.FlatIndex.build(np.array([[0, 0], [3, 4], [1, 0]], np.float32))
>>> ids, distances = index.search([[3.0, 3.0]], k=2)
>>> ids.tolist(), distances.tolist()
([[1, 2]], [[1.0, 13.0]])
"""

from . import _native
from ._device import Device
from ._files import read_vectors, read_vectors_and_ids
from ._filter import Filter
from ._functions import knn, segmented_knn, segmented_range_search, select_k
from ._index import CagraIndex, FlatIndex, Index, IvfFlatIndex, IvfPqIndex, IvfRabitqIndex, import_faiss, open
from ._joins import deduplicate, duplicate_groups, knn_graph, pairs_within
from ._kmeans import KMeans
from ._lists import InvertedLists
from ._results import MISSING, Calibration, Neighbors, Pairs, Ranges

__version__: str = _native.VERSION

__all__ = [
    "MISSING",
    "CagraIndex",
    "Calibration",
    "Device",
    "Filter",
    "FlatIndex",
    "Index",
    "InvertedLists",
    "IvfFlatIndex",
    "IvfPqIndex",
    "IvfRabitqIndex",
    "KMeans",
    "Neighbors",
    "Pairs",
    "Ranges",
    "deduplicate",
    "duplicate_groups",
    "import_faiss",
    "knn",
    "knn_graph",
    "open",
    "pairs_within",
    "read_vectors",
    "read_vectors_and_ids",
    "segmented_knn",
    "segmented_range_search",
    "select_k",
]
