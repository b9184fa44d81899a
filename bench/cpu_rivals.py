"""How each library does each task of cpu.py, in every setting that is tried. A library is imported when first used."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import nearwarp
import numpy as np
from hard_data import Rows

K = 10
CLUSTERS = 1_024
ROUNDS = 10
LIST_COUNTS = (256, 1_024)
# Faiss's IVF-Flat alone gains from more lists.
FAISS_FLAT_LIST_COUNTS = (1_024, 4_096)
# Codes that are searched alone have this many bits a dimension. Those that are re-ranked in f32 have one.
CODE_BITS = 7
REFINE_RATIOS = (4, 6, 8, 12, 16)
CAGRA_DEGREES = (32, 64)
HNSW_BUILD_BEAM = 200

# Takes the number of probes or the width of the beam, and returns ids.
Search = Callable[[int], Any]


@dataclass
class Rival:
    """A call to time. If it builds an index, `searches` gives the ways to search that."""

    setting: str
    call: Callable[[], Any]
    searches: Callable[[Any], dict[str, Search]] | None = None


@dataclass
class Work:
    base: Rows
    queries: Rows
    device: nearwarp.Device
    hnsw_degrees: list[int]
    trained: dict[int, Rows] = field(default_factory=dict)

    @property
    def dim(self) -> int:
        return self.base.shape[1]

    @property
    def threads(self) -> int:
        return self.device.threads or 1

    def centroids(self, lists: int) -> Rows:
        """The peers' lists all come from Faiss's k-means, which is slow enough to be worth running only once."""
        import faiss

        if lists not in self.trained:
            kmeans: Any = faiss.Kmeans(self.dim, lists, niter=ROUNDS)
            kmeans.train(self.base)
            self.trained[lists] = kmeans.centroids
        return self.trained[lists]


class Nearwarp:
    def exact(self, work: Work, count: int | None = None) -> Iterator[Rival]:
        index = nearwarp.FlatIndex.build(work.base, device=work.device)
        yield Rival("", lambda: index.search(work.queries[:count], K))

    def exact_1q(self, work: Work) -> Iterator[Rival]:
        return self.exact(work, 1)

    def kmeans(self, work: Work) -> Iterator[Rival]:
        kmeans = nearwarp.KMeans(CLUSTERS, init=work.base[:CLUSTERS], max_iter=ROUNDS, tol=0, device=work.device)
        yield Rival("", lambda: kmeans.fit(work.base))

    def ivf_build(self, work: Work) -> Iterator[Rival]:
        settings: dict[str, Any] = {"n_lists": CLUSTERS, "kmeans_n_iters": ROUNDS, "kmeans_trainset_fraction": 1.0}
        yield Rival("", lambda: nearwarp.IvfFlatIndex.build(work.base, device=work.device, **settings))

    def lists(self, work: Work, kind: Any, ways: dict[str, dict[str, Any]], **settings: Any) -> Iterator[Rival]:
        def search(index: Any, way: dict[str, Any], probes: int) -> Any:
            return index.search(work.queries, K, n_probes=probes, **way).ids

        for lists in LIST_COUNTS:
            build = partial(kind.build, work.base, device=work.device, n_lists=lists, **settings)
            yield Rival(
                f"{lists} lists", build, lambda index: {name: partial(search, index, ways[name]) for name in ways}
            )

    def ivf(self, work: Work) -> Iterator[Rival]:
        return self.lists(work, nearwarp.IvfFlatIndex, {"": {}})

    def codes(self, work: Work) -> Iterator[Rival]:
        return self.lists(work, nearwarp.IvfRabitqIndex, {"": {}}, bits_per_dim=CODE_BITS, keep_rows="none")

    def reranked_codes(self, work: Work) -> Iterator[Rival]:
        ways = {f"x{ratio}": {"refine_ratio": ratio} for ratio in REFINE_RATIOS}
        return self.lists(work, nearwarp.IvfRabitqIndex, ways, bits_per_dim=1, keep_rows="device")

    def graph(self, work: Work) -> Iterator[Rival]:
        def search(index: nearwarp.CagraIndex, beam: int) -> Any:
            return index.search(work.queries, K, itopk_size=max(beam, K)).ids

        for degree in CAGRA_DEGREES:
            build = partial(nearwarp.CagraIndex.build, work.base, device=work.device, graph_degree=degree)
            yield Rival(f"degree {degree}", build, lambda index: {"": partial(search, index)})


class Faiss:
    def exact(self, work: Work, count: int | None = None) -> Iterator[Rival]:
        import faiss

        index = faiss.IndexFlatL2(work.dim)
        index.add(work.base)
        yield Rival("", lambda: index.search(work.queries[:count], K))

    def exact_1q(self, work: Work) -> Iterator[Rival]:
        return self.exact(work, 1)

    def kmeans(self, work: Work) -> Iterator[Rival]:
        import faiss

        kmeans = faiss.Kmeans(work.dim, CLUSTERS, niter=ROUNDS, max_points_per_centroid=len(work.base))
        yield Rival("", lambda: kmeans.train(work.base, init_centroids=work.base[:CLUSTERS]))

    def ivf_build(self, work: Work) -> Iterator[Rival]:
        import faiss

        def build() -> None:
            index: Any = faiss.index_factory(work.dim, f"IVF{CLUSTERS},Flat")
            index.cp.niter = ROUNDS
            index.train(work.base)
            index.add(work.base)

        yield Rival("", build)

    def lists(self, work: Work, codes: str, ratios: tuple[int, ...] = (1,)) -> Iterator[Rival]:
        import faiss

        def build(lists: int, centroids: Rows) -> Any:
            index = faiss.index_factory(work.dim, f"IVF{lists},{codes}")
            # A quantizer that already has its centroids is not trained again.
            faiss.extract_index_ivf(index).quantizer.add(centroids)
            index.train(work.base[:50_000])
            index.add(work.base)
            return index

        def search(index: Any, ratio: int, probes: int) -> Any:
            faiss.extract_index_ivf(index).nprobe = probes
            if ratio > 1:
                index.k_factor = ratio
            return index.search(work.queries, K)[1]

        for lists in FAISS_FLAT_LIST_COUNTS if codes == "Flat" else LIST_COUNTS:
            yield Rival(
                f"IVF{lists},{codes}",
                partial(build, lists, work.centroids(lists)),
                lambda index: {f"x{ratio}": partial(search, index, ratio) for ratio in ratios},
            )

    def ivf(self, work: Work) -> Iterator[Rival]:
        return self.lists(work, "Flat")

    def codes(self, work: Work) -> Iterator[Rival]:
        return self.lists(work, f"RaBitQfs{CODE_BITS}")

    def reranked_codes(self, work: Work) -> Iterator[Rival]:
        for codes in ("RaBitQfs", f"PQ{work.dim // 4}x4fs"):
            yield from self.lists(work, f"{codes},RFlat", REFINE_RATIOS)

    def graph(self, work: Work) -> Iterator[Rival]:
        import faiss

        def build(degree: int) -> Any:
            index = faiss.IndexHNSWFlat(work.dim, degree)
            index.hnsw.efConstruction = HNSW_BUILD_BEAM
            index.add(work.base)
            return index

        def search(index: Any, beam: int) -> Any:
            index.hnsw.efSearch = beam
            return index.search(work.queries, K)[1]

        for degree in work.hnsw_degrees:
            yield Rival(f"M {degree}", partial(build, degree), lambda index: {"": partial(search, index)})


class Numpy:
    def exact(self, work: Work, count: int | None = None) -> Iterator[Rival]:
        half_squares = 0.5 * np.einsum("ij,ij->i", work.base, work.base)

        def search() -> list[Any]:
            found = []
            # All the products at once would take 800 MB.
            for first in range(0, count or len(work.queries), 250):
                costs = work.queries[:count][first : first + 250] @ work.base.T
                np.subtract(half_squares, costs, out=costs)
                found.append(np.argpartition(costs, K, axis=1)[:, :K])
            return found

        yield Rival("", search)

    def exact_1q(self, work: Work) -> Iterator[Rival]:
        return self.exact(work, 1)


class ScikitLearn:
    def kmeans(self, work: Work) -> Iterator[Rival]:
        from sklearn.cluster import KMeans
        from threadpoolctl import threadpool_limits

        kmeans = KMeans(CLUSTERS, init=work.base[:CLUSTERS], n_init=1, max_iter=ROUNDS, tol=0)
        # It has threads of its own, and is many times slower if each of those starts the threads of a BLAS.
        with threadpool_limits(1, "blas"):
            yield Rival("", lambda: kmeans.fit(work.base))


class Rabitqlib:
    def codes(self, work: Work, bits: int = CODE_BITS) -> Iterator[Rival]:
        import rabitqlib

        def build(centroids: Rows) -> Any:
            index = rabitqlib.IvfIndex(work.dim, len(centroids), nbits=bits, seed=0)
            index.set_centroids(centroids)
            index.add(work.base, fast_quantization=True)
            return index

        def search(index: Any, is_accurate: bool, probes: int) -> Any:
            return index.search(work.queries, K, probes, high_accuracy=is_accurate, num_threads=work.threads)[0]

        for lists in LIST_COUNTS:
            yield Rival(
                f"{lists} lists",
                partial(build, work.centroids(lists)),
                lambda index: {"": partial(search, index, False), "high accuracy": partial(search, index, True)},
            )

    def reranked_codes(self, work: Work) -> Iterator[Rival]:
        return self.codes(work, bits=32)


class Hnswlib:
    def graph(self, work: Work) -> Iterator[Rival]:
        import hnswlib

        def build(degree: int) -> Any:
            index = hnswlib.Index("l2", work.dim)
            index.init_index(len(work.base), M=degree, ef_construction=HNSW_BUILD_BEAM)
            index.add_items(work.base, num_threads=work.threads)
            return index

        def search(index: Any, beam: int) -> Any:
            index.set_ef(beam)
            return index.knn_query(work.queries, K, num_threads=work.threads)[0]

        for degree in work.hnsw_degrees:
            yield Rival(f"M {degree}", partial(build, degree), lambda index: {"": partial(search, index)})


class Usearch:
    def graph(self, work: Work) -> Iterator[Rival]:
        from usearch.index import Index

        def build(degree: int) -> Any:
            # Left to itself, it stores the narrowest floats that the processor is quick with.
            index = Index(ndim=work.dim, metric="l2sq", connectivity=degree, expansion_add=HNSW_BUILD_BEAM)
            index.add(np.arange(len(work.base)), work.base, threads=work.threads)
            return index

        def search(index: Any, beam: int) -> Any:
            index.expansion_search = beam
            return index.search(work.queries, K, threads=work.threads).keys

        for degree in work.hnsw_degrees:
            yield Rival(f"M {degree}", partial(build, degree), lambda index: {"": partial(search, index)})


LIBRARIES = {
    "nearwarp": Nearwarp(),
    "faiss": Faiss(),
    "numpy": Numpy(),
    "scikit-learn": ScikitLearn(),
    "rabitqlib": Rabitqlib(),
    "hnswlib": Hnswlib(),
    "usearch": Usearch(),
}
