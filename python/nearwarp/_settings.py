"""The keyword arguments that several calls share. One that is left out, or is None, is chosen to suit the data."""

from collections.abc import Callable, Sequence
from typing import Literal, TypeAlias, TypedDict

from ._arrays import Array
from ._filter import Filter
from ._keys import Label

Metric: TypeAlias = Literal["l2", "ip", "cosine", "hamming"]
"""The squared Euclidean distance; the inner product, largest first; one minus the cosine; or the number of bits that
differ, which is for exact search of uint8 rows as `numpy.packbits` writes them."""

Progress: TypeAlias = Callable[[int, int], object]
"""Hears the work that is done, and the work in all. An exception from it cancels the call."""


class SearchSettings(TypedDict, total=False):
    """The settings of a search. An index ignores those of other kinds, and warns once of each."""

    filter: Filter | None
    """Return only the rows that it passes."""
    filters: Sequence[Filter | None] | None
    """The same, with one or None for each query. A row must pass all that are given of these two and `labels`."""
    labels: Label | Sequence[Label] | Array | None
    """Return only rows that have this label: one for all the queries, or one for each."""
    recall: float | None
    """The mean recall to reach. The index then chooses its own settings, so those of effort below cannot be given."""
    n_probes: int | None
    """IVF: the lists that each query searches."""
    refine_ratio: float | None
    """IVF-PQ, IVF-RaBitQ and CAGRA: the candidates that are ranked exactly, for each result."""
    itopk_size: int | None
    """CAGRA: the best rows that a walk keeps, at least k."""
    search_width: int | None
    """CAGRA: the rows whose edges one step follows."""
    min_iterations: int | None
    """CAGRA: raises the limit on a walk's steps."""
    max_iterations: int | None
    """CAGRA: the limit on a walk's steps."""
    algo: Literal["single-cta", "multi-cta", "multi-cta-racing", "multi-kernel", "scan"] | None
    """CAGRA: how the graph is searched."""
    max_queries: int | None
    """CAGRA: the most queries that are searched at once."""
    persistent: bool | None
    """CAGRA: a kernel that stays on the GPU answers each search of one query on the host."""
    scratch_limit: int | None
    """The most bytes of scratch; 1 GiB by default."""
    result_limit: int | None
    """The most bytes of a `range_search`'s results, at 12 for each; 4 GiB by default."""
    progress: Progress | None
    """Is called between pieces of the work."""


class FlatSettings(TypedDict, total=False):
    """The settings of any index."""

    storage: Literal["float32", "float16", "bfloat16", "int8", "uint8", "f32", "f16", "bf16", "i8", "u8"] | None
    """The type in which rows are kept; by default the input's."""
    keep_rows: Literal["none", "device", "host"] | None
    """Where the rows themselves are kept. By default IVF-PQ and IVF-RaBitQ keep none, which only they can do. The
    other kinds keep them on the device if they fit, and else on the host."""


class TrainedSettings(FlatSettings, total=False):
    """The settings of any approximate index."""

    seed: int | None
    """The seed of every random choice; 0 by default."""
    progress: Progress | None
    """Is called as building goes on."""


class IvfSettings(TrainedSettings, total=False):
    """The settings of every IVF index."""

    n_lists: int | None
    """The number of lists; by default the root of the number of rows."""
    centroids: Array | None
    """The lists' centroids, in place of training any."""
    kmeans_n_iters: int | None
    """The rounds of k-means; 10 by default."""
    kmeans_trainset_fraction: float | None
    """The share of the rows that k-means sees; by default up to 256 for each list."""
    id_storage: Literal["device64", "device32", "host", "none"] | None
    """Where ids are kept."""


class IvfPqSettings(IvfSettings, total=False):
    """The settings of IVF-PQ."""

    pq_dim: int | None
    """The codes in a row; by default one for 2 dimensions, or above 128 dimensions, one for 4."""
    pq_bits: int | None
    """The bits in a code, from 4 to 8; 8 by default."""
    codebook_kind: Literal["subspace", "cluster"] | None
    """What shares a codebook."""
    force_random_rotation: bool | None
    """Turn the rows at random before coding them."""


class IvfRabitqSettings(IvfSettings, total=False):
    """The settings of IVF-RaBitQ."""

    bits_per_dim: int | None
    """The bits for each dimension, from 1 to 8; 4 by default."""


class CagraSettings(TrainedSettings, total=False):
    """The settings of a graph."""

    graph_degree: int | None
    """The edges from each row; 64 by default."""
    intermediate_graph_degree: int | None
    """The nearest rows that they are chosen from; by default twice as many."""
    build_algo: Literal["exact", "clusters", "ivf-pq", "nn-descent"] | None
    """How those are found."""
    compression: Literal["none", "8", "4", 8, 4] | None
    """The bits for each value of the copy that a search walks on."""


class SegmentedSettings(TypedDict, total=False):
    """The settings of a segmented search."""

    exclude_self: bool | None
    """Keep query i from finding point i."""
    method: Literal["direct", "tiled", "tensor", "spatial", "bruteforce", "bruteforce-sharemem"] | None
    """How segments are searched. All give the same results."""
    scratch_limit: int | None
    """The most bytes of scratch; 1 GiB by default."""
