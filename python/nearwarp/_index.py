"""The indexes."""

import os
from collections.abc import Mapping
from typing import Any, ClassVar, Literal, Self, Unpack

import numpy as np
from numpy.typing import NDArray

from ._arrays import Array, floats, id_list, matrix, returning
from ._device import Device, DeviceLike, resolve
from ._keys import Key, Label, check_one_of, name_list, search_settings, tags
from ._lists import InvertedLists
from ._native import Index as NativeIndex
from ._results import MISSING, Calibration, Neighbors, Ranges, with_keys
from ._settings import (
    CagraSettings,
    FlatSettings,
    IvfPqSettings,
    IvfRabitqSettings,
    IvfSettings,
    Metric,
    Progress,
    SearchSettings,
)


class Index:
    """What every kind of index does. Get one from a kind's `build`, or from `nearwarp.open`.

    Any thread may call any method. A search or a save never waits for a change, and sees the whole of it or none of it.
    A call that fails leaves the index as it was. A pickle holds the index's file, and opens on the automatic device.
    """

    kind: ClassVar[str]
    """`flat`, `ivf-flat`, `ivf-pq`, `ivf-rabitq` or `cagra`."""
    device: Device
    """The device that holds the index."""
    _native: NativeIndex

    def __init__(self) -> None:
        raise TypeError("an index comes from `build`, such as `FlatIndex.build(base)`, or from `nearwarp.open`")

    @classmethod
    def _wrap(cls, native: NativeIndex, device: Device) -> Self:
        index = cls.__new__(cls)
        index._native, index.device = native, device
        return index

    @classmethod
    def _build(
        cls,
        base: Array,
        given: tuple[Any, Any, Any] | None,
        metric: str,
        device: DeviceLike,
        settings: Mapping[str, Any],
    ) -> Self:
        """`given` has the ids, the keys and the labels. With None, the rows are only a sample to train on."""
        trains = given is None
        rows = matrix("sample" if trains else "base", base)
        chosen = resolve(device, rows)
        own = tags(rows.shape, *given or (None, None, None))
        native = NativeIndex.build(cls.kind, metric, trains, chosen._native, rows, own, _for_native(settings))
        return cls._wrap(native, chosen)

    def search(self, queries: Array, k: int, **settings: Unpack[SearchSettings]) -> Neighbors:
        """Find the `k` nearest rows to each query. One vector counts as a batch of one.

        The usual settings are `labels`, `filter` and `recall`; `SearchSettings` has them all. Single queries that
        several threads ask at once are searched together, and each gets what it would have got alone.
        """
        (ids, distances), keys = self._native.search(matrix("queries", queries), k, search_settings(settings))
        give = returning(queries)
        found: Neighbors = with_keys(Neighbors(give(ids), give(distances)), keys)
        return found

    def range_search(self, queries: Array, radius: float, **settings: Unpack[SearchSettings]) -> Ranges:
        """Find every row within `radius`, edge included: for `l2` a squared distance, for `ip` the least product."""
        parts, keys = self._native.range_search(matrix("queries", queries), radius, search_settings(settings))
        found: Ranges = with_keys(Ranges(*map(returning(queries), parts)), keys)
        return found

    def add(
        self, rows: Array, ids: Array | None = None, *, keys: Array | None = None, labels: Array | None = None
    ) -> None:
        """Add rows. Unless given, ids count on from the largest so far. An id or key that is present is a ValueError.

        `keys` has a string or a 64-bit integer for each row, and an index has them for all its rows or for none.
        `labels` has None, one label or a list of them for each row, or is one label for all.
        """
        given = matrix("rows", rows)
        self._native.add(given, tags(given.shape, ids, keys, labels))

    def upsert(
        self, rows: Array, ids: Array | None = None, *, keys: Array | None = None, labels: Array | None = None
    ) -> None:
        """Add rows, each in place of any that has its id or its key.

        A row that is replaced keeps whichever of its id, its key and its labels are not given.
        """
        given = matrix("rows", rows)
        self._native.upsert(given, tags(given.shape, ids, keys, labels))

    def remove(self, ids: Array | None = None, *, keys: Array | None = None) -> int:
        """Remove the rows with these ids or these keys, and return how many were found."""
        check_one_of(ids, keys)
        return self._native.remove(id_list(ids)) if keys is None else self._native.remove_keys(name_list("keys", keys))

    def get(self, ids: Array | None = None, *, keys: Array | None = None) -> NDArray[np.float32]:
        """Copy the stored rows with these ids or these keys to the host. One that is absent is a ValueError."""
        check_one_of(ids, keys)
        return self._native.get(id_list(ids)) if keys is None else self._native.get_keys(name_list("keys", keys))

    def contains(self, ids: Array | None = None, *, keys: Array | None = None) -> NDArray[np.bool_]:
        """Tell whether each id or each key is present."""
        check_one_of(ids, keys)
        return self._native.contains(id_list(ids)) if keys is None else np.not_equal(self.ids_of(keys), MISSING)

    def ids(self) -> NDArray[np.int64]:
        """List every id that is present, in ascending order."""
        return self._native.ids()

    def keys(self) -> list[Key] | None:
        """List every key that is present, in the order of `ids`, if the index has keys."""
        return self._native.keys()

    def labels(self) -> list[Label]:
        """List every label that some row has, in ascending order."""
        return self._native.labels()

    def ids_of(self, keys: Array) -> NDArray[np.int64]:
        """Give the id of each key, or `MISSING` for one that is absent."""
        return self._native.ids_of(name_list("keys", keys))

    def labels_of(self, ids: Array) -> list[list[Label]]:
        """List the labels of each of these ids. One that is absent is a ValueError."""
        return self._native.labels_of(id_list(ids))

    def tune(
        self,
        queries: Array | None = None,
        k: int = 10,
        *,
        recall: float | None = None,
        progress: Progress | None = None,
    ) -> None:
        """Have `recall=` be calibrated on these queries from now on, or with none, on the index's own rows.

        Up to 1,000 of them are kept with the index, and in its file. It measures `recall` for this `k` at once, or else
        0.9, 0.95 and 0.99.
        """
        given = None if queries is None else matrix("queries", queries)
        self._native.tune(given, k, {"recall": recall, "progress": progress})

    def reserve(self, rows: int) -> None:
        """Make room for this many rows in all, so that adding them takes no more memory to keep them in."""
        self._native.reserve(rows)

    def compact(self) -> None:
        """Give up the memory that the index keeps for later rows, and that removed rows have left."""
        self._native.compact()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a file for `nearwarp.open`. Any old file stays intact until the new one is whole."""
        self._native.save(path)

    def export(self, path: str | os.PathLike[str], format: Literal["hnswlib", "faiss"]) -> None:
        """Write a file for hnswlib from a graph, or for Faiss from another kind. What it lacks is a ValueError."""
        self._native.export(path, format)

    @property
    def has_keys(self) -> bool:
        """Whether the index has a key for each row."""
        return self._native.has_keys()

    @property
    def calibrations(self) -> list[Calibration]:
        """What the index has measured so far, for each recall and k that it was asked for."""
        return [
            Calibration(k, recall, measured, is_tuned, None if settings is None else _as_keywords(settings))
            for k, recall, measured, is_tuned, settings in self._native.calibrations()
        ]

    @property
    def dim(self) -> int:
        """The number of elements in a row."""
        return self._native.facts()[1]

    @property
    def metric(self) -> Metric:
        """How nearness is measured."""
        return self._native.facts()[2]

    @property
    def memory_size(self) -> int:
        """The bytes of device memory that the index holds, shared rows included."""
        return self._native.facts()[3]

    @property
    def kept_rows(self) -> Literal["none", "device", "host", "file"]:
        """Where the index keeps the rows themselves."""
        return self._native.kept_rows()

    @property
    def params(self) -> dict[str, Any]:
        """The settings in force, as keywords of `build`."""
        return {"metric": self.metric, **self._native.params()[1]}

    @property
    def metadata(self) -> bytes:
        """Any bytes of the caller's, which are kept in the index's file."""
        return self._native.metadata()

    @metadata.setter
    def metadata(self, value: bytes) -> None:
        self._native.set_metadata(value)

    def __len__(self) -> int:
        return self._native.facts()[0]

    def __contains__(self, id: int | str) -> bool:
        """An integer is taken for an id, and a string for a key."""
        if isinstance(id, str):
            return self.has_keys and bool(self.contains(keys=[id])[0])
        return 0 <= id < 2**63 and bool(self.contains([id])[0])

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {len(self)} x {self.dim}, {self.metric}, on {self.device}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return _from_bytes, (self._native.to_bytes(),)


class FlatIndex(Index):
    """An index that returns each query's true nearest rows."""

    kind = "flat"

    @classmethod
    def build(
        cls,
        base: Array,
        ids: Array | None = None,
        *,
        keys: Array | None = None,
        labels: Array | None = None,
        metric: Metric = "l2",
        device: DeviceLike = None,
        **settings: Unpack[FlatSettings],
    ) -> Self:
        """Index `base`. Ids are row numbers unless given; given ones are distinct and below 2**63.

        Rows on the GPU are shared, not copied, so they must not be changed while the index lives. `storage` sets the
        type in which they are kept. `keys` and `labels` are as for `add`.
        """
        return cls._build(base, (ids, keys, labels), metric, device, settings)


class _IvfIndex(Index):
    @property
    def imbalance(self) -> float:
        """How uneven the lists are. It is 1 for even ones, and a search takes about this many times as long."""
        return self.lists.imbalance()

    @property
    def lists(self) -> InvertedLists:
        """The lists, to read, to add to or to reset."""
        return InvertedLists(self._native)

    def _retrain(self, settings: Mapping[str, Any]) -> None:
        kept = {name: value for name, value in self._native.params()[1].items() if name != "n_lists"}
        self._native.retrain(self.metric, _for_native({**kept, **settings}))


class IvfFlatIndex(_IvfIndex):
    """An index that sorts its rows into lists by k-means, and searches exactly those nearest to each query."""

    kind = "ivf-flat"

    @classmethod
    def build(
        cls,
        base: Array,
        ids: Array | None = None,
        *,
        keys: Array | None = None,
        labels: Array | None = None,
        metric: Metric = "l2",
        device: DeviceLike = None,
        **settings: Unpack[IvfSettings],
    ) -> Self:
        """Train on a sample of `base`, and add all of it. The usual setting is `n_lists`; see `IvfSettings`."""
        return cls._build(base, (ids, keys, labels), metric, device, settings)

    @classmethod
    def train(
        cls, sample: Array, *, metric: Metric = "l2", device: DeviceLike = None, **settings: Unpack[IvfSettings]
    ) -> Self:
        """Make an empty index that is trained on `sample`. Set `n_lists` to suit the rows that are to come."""
        return cls._build(sample, None, metric, device, settings)

    def retrain(self, **settings: Unpack[IvfSettings]) -> None:
        """Train on the rows that are in the index, and file them anew. Unless given, `n_lists` is chosen again."""
        self._retrain(settings)


class IvfPqIndex(_IvfIndex):
    """An IVF index that keeps a short code for each row. Its distances are estimates, unless it keeps the rows too."""

    kind = "ivf-pq"

    @classmethod
    def build(
        cls,
        base: Array,
        ids: Array | None = None,
        *,
        keys: Array | None = None,
        labels: Array | None = None,
        metric: Metric = "l2",
        device: DeviceLike = None,
        **settings: Unpack[IvfPqSettings],
    ) -> Self:
        """Train on a sample of `base`, and add all of it. See `IvfPqSettings` for `n_lists`, `pq_dim` and others."""
        return cls._build(base, (ids, keys, labels), metric, device, settings)

    @classmethod
    def train(
        cls, sample: Array, *, metric: Metric = "l2", device: DeviceLike = None, **settings: Unpack[IvfPqSettings]
    ) -> Self:
        """Make an empty index that is trained on `sample`. Set `n_lists` to suit the rows that are to come."""
        return cls._build(sample, None, metric, device, settings)

    def retrain(self, **settings: Unpack[IvfPqSettings]) -> None:
        """Train on the rows that are in the index, and file them anew. Unless given, `n_lists` is chosen again."""
        self._retrain(settings)


class IvfRabitqIndex(_IvfIndex):
    """An IVF index that keeps a few bits for each dimension. Its distances are estimates, unless it keeps the rows."""

    kind = "ivf-rabitq"

    @classmethod
    def build(
        cls,
        base: Array,
        ids: Array | None = None,
        *,
        keys: Array | None = None,
        labels: Array | None = None,
        metric: Metric = "l2",
        device: DeviceLike = None,
        **settings: Unpack[IvfRabitqSettings],
    ) -> Self:
        """Train on a sample of `base`, and add all of it. See `IvfRabitqSettings` for `n_lists` and `bits_per_dim`."""
        return cls._build(base, (ids, keys, labels), metric, device, settings)

    @classmethod
    def train(
        cls, sample: Array, *, metric: Metric = "l2", device: DeviceLike = None, **settings: Unpack[IvfRabitqSettings]
    ) -> Self:
        """Make an empty index that is trained on `sample`. Set `n_lists` to suit the rows that are to come."""
        return cls._build(sample, None, metric, device, settings)

    def retrain(self, **settings: Unpack[IvfRabitqSettings]) -> None:
        """Train on the rows that are in the index, and file them anew. Unless given, `n_lists` is chosen again."""
        self._retrain(settings)


class CagraIndex(Index):
    """An index that links each row to rows near it, and walks along the links. Each distance is the exact one."""

    kind = "cagra"

    @classmethod
    def build(
        cls,
        base: Array,
        ids: Array | None = None,
        *,
        keys: Array | None = None,
        labels: Array | None = None,
        metric: Metric = "l2",
        device: DeviceLike = None,
        **settings: Unpack[CagraSettings],
    ) -> Self:
        """Index `base`, whose rows on the GPU are shared as by `FlatIndex`. See `CagraSettings` for `graph_degree`."""
        return cls._build(base, (ids, keys, labels), metric, device, settings)


KINDS: dict[str, type[Index]] = {
    each.kind: each for each in (FlatIndex, IvfFlatIndex, IvfPqIndex, IvfRabitqIndex, CagraIndex)
}


def open(
    path: str | os.PathLike[str],
    *,
    device: DeviceLike = None,
    keep_rows: Literal["none", "device", "host", "file"] | None = None,
) -> Index:
    """Open an index file of any kind, whichever device it was saved from.

    `keep_rows` is as for `build`, and by default an index of codes keeps its rows where it did. With `file` they stay
    in the file, which is mapped and must not be written to, and the index cannot be changed.
    """
    chosen = resolve(device)
    return _of_its_kind(NativeIndex.open(chosen._native, path, {"keep_rows": keep_rows}), chosen)


def import_faiss(path: str | os.PathLike[str], *, device: DeviceLike = None) -> Index:
    """Read a Flat, IVFFlat or IVFPQ index that Faiss wrote, with its ids, lists and codes as they are."""
    chosen = resolve(device)
    return _of_its_kind(NativeIndex.from_faiss(chosen._native, path), chosen)


def _from_bytes(file: bytes) -> Index:
    """Pickles name this function, so it keeps its name and its module."""
    chosen = resolve(None)
    return _of_its_kind(NativeIndex.from_bytes(chosen._native, file), chosen)


def _of_its_kind(native: NativeIndex, device: Device) -> Index:
    return KINDS[native.params()[0]]._wrap(native, device)


def _as_keywords(settings: list[tuple[str, float]]) -> dict[str, float]:
    return {name: value if name == "refine_ratio" else int(value) for name, value in settings}


def _for_native(settings: Mapping[str, Any]) -> dict[str, Any]:
    centroids = settings.get("centroids")
    return dict(settings) if centroids is None else {**settings, "centroids": floats(centroids)}
