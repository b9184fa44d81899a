"""One index over several GPUs."""

import math
import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, Self, Unpack

import numpy as np
import ray
from numpy.typing import NDArray

from .. import _native
from .._arrays import Array, host_rows, id_list
from .._index import KINDS
from .._results import Neighbors, Ranges
from .._settings import Metric, SearchSettings
from . import _cluster, _folder, _source
from ._fleet import Fleet
from ._placement import positions_by_shard
from ._shard import Call, scatter

_LEAST_SHARE = 256
"""A batch is split among replicas if each then gets this many queries."""
_MOST_LOG = (1 << 30, 10_000)
"""The bytes and the changes that are kept before the shards are saved anew."""
_DEVIATIONS = 5
"""A shard reserves room for this many standard deviations more than its share of the rows."""

_Path = str | os.PathLike[str]


class ShardedIndex:
    """An index whose rows are shared out among Ray actors by a hash of their ids.

    It has the verbs of `nearwarp.Index`, from any thread of the process that made it. Results are NumPy arrays. A lost
    actor is restored with every acknowledged change; if that fails, the call raises `ShardUnavailableError`.
    """

    kind: str
    """The kind of each shard's index."""
    dim: int
    """The number of elements in a row."""
    metric: Metric
    """How nearness is measured."""
    metadata: bytes
    """Any bytes of the caller's, which are saved with the index."""

    def __init__(self, fleet: Fleet, scratch: _Path | None) -> None:
        """Use `build` or `open`."""
        if scratch is None and sum(node["Alive"] for node in ray.nodes()) > 1:
            raise ValueError("scratch: a cluster of several nodes needs a folder that they can all read and write")
        self._scratch = tempfile.TemporaryDirectory(prefix="nearwarp-", dir=scratch and Path(scratch).absolute())
        self._fleet, self._next_id, self.metadata = fleet, 0, b""
        self._logged = [0, 0]

    @classmethod
    def build(
        cls,
        source: _source.Source,
        *,
        kind: str = "flat",
        metric: Metric | None = None,
        n_shards: int | None = None,
        replicas: int = 1,
        column: str | None = None,
        id_column: str | None = None,
        numeric_order: bool | None = None,
        scratch: _Path | None = None,
        actor_options: Mapping[str, Any] | None = None,
        timeout: float = 300,
        **settings: Any,
    ) -> Self:
        """Index a Ray Dataset, or a folder of files in name order. No process holds all the rows.

        `kind` is `flat`, `ivf-flat`, `ivf-pq`, `ivf-rabitq` or `cagra`, and `settings` go to each shard's `build`.
        `metric` is by default the one that an HDF5 file names, and else `l2`. By default there are as many shards as
        give each replica a GPU. `column` names the vectors if there is a choice. Ids are row numbers, unless
        `id_column` has them. `numeric_order` is as for `read_vectors`. Shards are saved for restoring under `scratch`,
        which every node must reach. `actor_options` go to Ray. `timeout` is the seconds to wait for an actor to start
        or to be restored.
        """
        if kind not in KINDS:
            raise ValueError(f"kind: `{kind}` is not one of {', '.join(KINDS)}")
        if settings.get("id_storage") == "none":
            raise ValueError("id_storage: shards must keep their ids")
        shards = max(_cluster.gpus() // max(replicas, 1), 1) if n_shards is None else n_shards
        with cls._starting(shards, replicas, scratch, actor_options, timeout) as index:
            index._restore_rows_to(kind, settings)
            blocks = _source.read(source, column, id_column, metric, numeric_order)
            sorting = scatter.options(num_returns=shards + 1)
            made: list[Any] = [sorting.remote(*block, shards) for block in zip(blocks.references, blocks.firsts)]
            ends, *parts = map(list, zip(*made))
            index._next_id = max(_cluster.fetch(ends))
            arguments = [(kind, own, blocks.references[:1], {"metric": blocks.metric, **settings}) for own in parts]
            del blocks
            index._fleet.build(arguments, _folder.new_files(Path(index._scratch.name), shards))
        return index

    @classmethod
    def open(
        cls,
        folder: _Path,
        *,
        replicas: int = 1,
        keep_rows: Literal["none", "device", "host", "file"] | None = None,
        scratch: _Path | None = None,
        actor_options: Mapping[str, Any] | None = None,
        timeout: float = 300,
    ) -> Self:
        """Start actors from a folder that `save` wrote. It is only read.

        `keep_rows` is as for `nearwarp.open`, and the other settings are as for `build`.
        """
        manifest = _folder.read(Path(folder))
        with cls._starting(len(manifest.files), replicas, scratch, actor_options, timeout) as index:
            index._next_id, index.metadata = manifest.next_id, bytes.fromhex(manifest.metadata)
            index._fleet.keep_rows = keep_rows
            index._fleet.start([Path(folder).absolute() / name for name in manifest.files])
            if (rows := index._fleet.ask_all(Call("__len__"))) != manifest.rows:
                raise ValueError(f"{folder}: its shards have {rows} rows, and its manifest gives {manifest.rows}")
        return index

    @classmethod
    @contextmanager
    def _starting(
        cls, shards: int, replicas: int, scratch: _Path | None, options: Mapping[str, Any] | None, timeout: float
    ) -> Iterator[Self]:
        actors = max(shards, 0) * max(replicas, 0)
        index = cls(Fleet(shards, replicas, _cluster.options_for(actors, options), timeout), scratch)
        try:
            yield index
            index.kind, index.dim, index.metric = index._fleet.ask(
                [(0, Call(name)) for name in ("kind", "dim", "metric")]
            )
        except BaseException:
            index.close()
            raise

    def search(self, queries: Array, k: int, **settings: Unpack[SearchSettings]) -> Neighbors:
        """Search every shard, and merge. For flat shards, the results are those of one index."""
        merged = []
        for found in self._ask_shares("search", queries, k, settings):
            ids, distances = map(np.hstack, zip(*found))
            merged.append(_native.merge(ids, distances, k, self.metric == "ip"))
        return Neighbors(*map(np.concatenate, zip(*merged)))

    def range_search(self, queries: Array, radius: float, **settings: Unpack[SearchSettings]) -> Ranges:
        """Find every row within `radius` on every shard. `result_limit` holds for each shard."""
        parts, first = [], 0
        for found in self._ask_shares("range_search", queries, radius, settings):
            numbers = np.arange(first, first := first + len(found[0].offsets) - 1)
            parts += [(np.repeat(numbers, np.diff(offsets)), ids, distances) for offsets, ids, distances in found]
        owners, ids, distances = map(np.concatenate, zip(*parts))
        order = np.lexsort((ids, -distances if self.metric == "ip" else distances, owners))
        return Ranges(np.searchsorted(owners[order], np.arange(first + 1)), ids[order], distances[order])

    def add(self, rows: Array, ids: Array | None = None) -> None:
        """Add rows. Unless given, ids count on from the largest so far. An id that is present is a ValueError."""
        rows = self._rows("rows", rows)
        with self._fleet.lock:
            given = id_list(range(self._next_id, self._next_id + len(rows)) if ids is None else ids)
            if ids is not None and (present := given[self.contains(given)]).size:
                raise ValueError(f"ids: {present[0]} is already in the index")
            self._insert("add", rows, given)

    def upsert(self, rows: Array, ids: Array) -> None:
        """Add rows, each in place of any that has its id."""
        self._insert("upsert", self._rows("rows", rows), id_list(ids))

    def remove(self, ids: Array) -> int:
        """Remove the rows with these ids, and return how many were found."""
        given = id_list(ids)
        return sum(self._change({shard: Call("remove", (given[own],)) for shard, own in self._owners(given)}))

    def get(self, ids: Array) -> NDArray[np.float32]:
        """Copy the stored rows with these ids. An id that is absent is a ValueError."""
        given = id_list(ids)
        return self._gather("get", given, np.empty((len(given), self.dim), np.float32))

    def contains(self, ids: Array) -> NDArray[np.bool_]:
        """Tell whether each id is present."""
        given = id_list(ids)
        return self._gather("contains", given, np.empty(len(given), bool))

    def reserve(self, rows: int) -> None:
        """Make room for this many rows in all. Each shard takes its share, and what chance may add to that."""
        if rows < 0:
            raise ValueError(f"rows: {rows} is negative")
        share = -(-rows // self._fleet.shards)
        call = Call("reserve", (), {"rows": min(share + _DEVIATIONS * math.isqrt(share), rows)})
        self._change(dict.fromkeys(range(self._fleet.shards), call))

    def compact(self) -> None:
        """Give up the memory that the shards keep for later rows."""
        self._change(dict.fromkeys(range(self._fleet.shards), Call("compact")))

    def retrain(self, **settings: Any) -> None:
        """Train each IVF shard on its rows again."""
        if not hasattr(KINDS[self.kind], "retrain"):
            raise ValueError("only an IVF index is trained")
        self._change(dict.fromkeys(range(self._fleet.shards), Call("retrain", (), settings)))
        self._restore_rows_to(self.kind, settings)

    def save(self, folder: _Path) -> None:
        """Write a folder for `open`, which every node must reach. An earlier save stays whole until this one is.

        Lost actors are restored from it afterwards, so keep it while the index lives.
        """
        folder = Path(folder).absolute()
        folder.mkdir(parents=True, exist_ok=True)
        with self._fleet.lock:
            earlier = _folder.earlier_files(folder)
            with self._saving(folder) as files:
                names, rows = [file.name for file in files], self._fleet.ask_all(Call("__len__"))
                _folder.write(folder, _folder.Manifest(self._next_id, self.metadata.hex(), names, rows))
            for file in earlier:
                file.unlink(missing_ok=True)

    def close(self) -> None:
        """End the actors, and remove the scratch files. Changes that were not saved are lost."""
        self._fleet.close()
        self._scratch.cleanup()

    @property
    def actors(self) -> list[list[Any]]:
        """For each shard, Ray's handles of its replicas."""
        return self._fleet.actors()

    @property
    def memory_size(self) -> int:
        """The bytes of device memory that one replica of each shard holds."""
        return sum(self._fleet.ask_all(Call("memory_size")))

    def __len__(self) -> int:
        return sum(self._fleet.ask_all(Call("__len__")))

    def __contains__(self, id: int) -> bool:
        return 0 <= id < 2**63 and bool(self.contains([id])[0])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _restore_rows_to(self, kind: str, settings: Mapping[str, Any]) -> None:
        """Has restored shards keep their rows where these settings say. A file of codes says that for itself."""
        if settings.get("keep_rows") is not None:
            self._fleet.keep_rows = None if kind in ("ivf-pq", "ivf-rabitq") else settings["keep_rows"]

    def _rows(self, name: str, array: Array) -> NDArray[Any]:
        rows = np.atleast_2d(host_rows(name, array))
        if rows.shape[1:] != (self.dim,):
            raise ValueError(f"{name}: their shape is {rows.shape}, and the index has dimension {self.dim}")
        _source.check_finite(name, rows)
        return rows

    def _ask_shares(self, verb: str, queries: Array, size: float, settings: Mapping[str, Any]) -> list[list[Any]]:
        """For each share of the queries, every shard's results."""
        rows, filters, shards = self._rows("queries", queries), settings.get("filters"), self._fleet.shards
        if filters is not None and len(filters) != len(rows):
            raise ValueError(f"filters: there are {len(filters)} for {len(rows)} queries")
        shares, calls = min(self._fleet.replicas, max(len(rows) // _LEAST_SHARE, 1)), []
        for share in range(shares):
            part = slice(len(rows) * share // shares, len(rows) * (share + 1) // shares)
            call = Call(verb, (rows[part], size), {**settings, "filters": filters and filters[part]})
            calls += [(shard, call) for shard in range(shards)]
        found = self._fleet.ask(calls)
        return [found[first : first + shards] for first in range(0, len(found), shards)]

    def _owners(self, ids: NDArray[np.uint64]) -> list[tuple[int, NDArray[Any]]]:
        return [(shard, own) for shard, own in enumerate(positions_by_shard(ids, self._fleet.shards)) if len(own)]

    def _gather(self, verb: str, ids: NDArray[np.uint64], results: NDArray[Any]) -> NDArray[Any]:
        owners = self._owners(ids)
        for (_, own), found in zip(owners, self._fleet.ask([(at, Call(verb, (ids[own],))) for at, own in owners])):
            results[own] = found
        return results

    def _insert(self, verb: str, rows: NDArray[Any], ids: NDArray[np.uint64]) -> None:
        # A shard would refuse these too, but the others would then have to be restored.
        if len(ids) != len(rows):
            raise ValueError(f"ids: there are {len(ids)} for {len(rows)} rows")
        if len(np.unique(ids)) < len(ids) or len(ids) and ids.max() >= 2**63:
            raise ValueError("ids: must be distinct, and below 2**63")
        with self._fleet.lock:
            self._change({shard: Call(verb, (rows[own], ids[own])) for shard, own in self._owners(ids)})
            self._next_id = max(self._next_id, int(ids.max()) + 1 if len(ids) else 0)

    def _change(self, calls: Mapping[int, Call]) -> list[Any]:
        with self._fleet.lock:
            if any(logged >= most for logged, most in zip(self._logged, _MOST_LOG)):
                with self._saving(Path(self._scratch.name)):
                    pass
            answers = self._fleet.change(calls)
            self._logged[0] += sum(array.nbytes for call in calls.values() for array in call.arguments)
            self._logged[1] += 1
            return answers

    @contextmanager
    def _saving(self, folder: Path) -> Iterator[list[Path]]:
        """Saves the shards. Unless the body fails, they then replace the log and the scratch files."""
        files = _folder.new_files(folder, self._fleet.shards)
        try:
            self._fleet.ask([(shard, Call("save", (file,))) for shard, file in enumerate(files)])
            yield files
        except Exception:
            for file in files:
                file.unlink(missing_ok=True)
            raise
        self._fleet.rebase(files)
        self._logged = [0, 0]
        for file in set(Path(self._scratch.name).glob("*.nw")) - set(files):
            file.unlink()
