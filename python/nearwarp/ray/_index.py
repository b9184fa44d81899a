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
from .._keys import Key, Label, check_one_of, name_list, search_settings, tags
from .._results import MISSING, Calibration, Neighbors, Ranges, with_keys
from .._settings import Metric, SearchSettings
from . import _cluster, _folder, _source
from ._fleet import Fleet
from ._placement import positions_by_shard
from ._shard import Call, check_keys, refuse_repeated, scatter, scatter_keys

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
    has_keys: bool
    """Whether the index has a key for each row."""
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
        key_column: str | None = None,
        label_column: str | None = None,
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
        `id_column` has them. If that has text it gives keys, as `key_column` does whatever it has. `label_column` has
        each row's labels. `numeric_order` is as for `read_vectors`. Shards are saved for restoring under `scratch`,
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
            blocks = _source.read(
                source, _source.Columns(column, id_column, key_column, label_column), metric, numeric_order
            )
            if key_column or id_column:
                hashing = scatter_keys.options(num_returns=shards + 1)
                _, *by_hash = zip(*(hashing.remote(block, shards) for block in blocks.references))
                _cluster.fetch([check_keys.remote(list(own)) for own in by_hash])
                del by_hash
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
            shapes = zip(*(index._fleet.ask_all(Call(name)) for name in ("has_keys", "__len__")))
            index.has_keys = any(has_keys and rows for has_keys, rows in shapes)
        except BaseException:
            index.close()
            raise

    def search(self, queries: Array, k: int, **settings: Unpack[SearchSettings]) -> Neighbors:
        """Search every shard, and merge. For flat shards, the results are those of one index."""
        shares, merged = self._ask_shares("search", queries, k, settings), []
        for found in shares:
            ids, distances = map(np.hstack, zip(*found))
            merged.append(_native.merge(ids, distances, k, self.metric == "ip"))
        best: Neighbors = self._with_keys(Neighbors(*map(np.concatenate, zip(*merged))), shares)
        return best

    def range_search(self, queries: Array, radius: float, **settings: Unpack[SearchSettings]) -> Ranges:
        """Find every row within `radius` on every shard. `result_limit` holds for each shard."""
        shares, parts, first = self._ask_shares("range_search", queries, radius, settings), [], 0
        for found in shares:
            numbers = np.arange(first, first := first + len(found[0].offsets) - 1)
            parts += [(np.repeat(numbers, np.diff(offsets)), ids, distances) for offsets, ids, distances in found]
        owners, ids, distances = map(np.concatenate, zip(*parts))
        order = np.lexsort((ids, -distances if self.metric == "ip" else distances, owners))
        merged = Ranges(np.searchsorted(owners[order], np.arange(first + 1)), ids[order], distances[order])
        within: Ranges = self._with_keys(merged, shares)
        return within

    def add(
        self, rows: Array, ids: Array | None = None, *, keys: Array | None = None, labels: Array | None = None
    ) -> None:
        """Add rows. Unless given, ids count on from the largest so far. A present id or key is a ValueError."""
        self._insert("add", self._block(rows, ids, keys, labels))

    def upsert(
        self, rows: Array, ids: Array | None = None, *, keys: Array | None = None, labels: Array | None = None
    ) -> None:
        """Add rows, each in place of any that has its id or its key. A key that is present cannot get another id."""
        if ids is None and keys is None:
            raise ValueError("ids: or keys must be given, to say which rows are replaced")
        self._insert("upsert", self._block(rows, ids, keys, labels))

    def remove(self, ids: Array | None = None, *, keys: Array | None = None) -> int:
        """Remove the rows with these ids or these keys, and return how many were found."""
        check_one_of(ids, keys)
        with self._fleet.lock:
            found = None if keys is None else self.ids_of(keys)
            given = id_list(ids if found is None else found[found != MISSING])
            return sum(self._change({shard: Call("remove", (given[own],)) for shard, own in self._owners(given)}))

    def get(self, ids: Array | None = None, *, keys: Array | None = None) -> NDArray[np.float32]:
        """Copy the stored rows with these ids or these keys. One that is absent is a ValueError."""
        check_one_of(ids, keys)
        if keys is not None:
            keys = name_list("keys", keys)
            if (absent := np.flatnonzero((ids := self.ids_of(keys)) == MISSING)).size:
                raise ValueError(f"keys: {keys[absent[0]]!r} is not in the index")
        given = id_list(ids)
        return self._gather("get", given, np.empty((len(given), self.dim), np.float32))

    def contains(self, ids: Array | None = None, *, keys: Array | None = None) -> NDArray[np.bool_]:
        """Tell whether each id or each key is present."""
        check_one_of(ids, keys)
        if keys is not None:
            return np.not_equal(self.ids_of(keys), MISSING)
        given = id_list(ids)
        return self._gather("contains", given, np.empty(len(given), bool))

    def ids(self) -> NDArray[np.int64]:
        """List every id that is present, in ascending order."""
        return np.sort(np.concatenate(self._fleet.ask_all(Call("ids"))))

    def keys(self) -> list[Key] | None:
        """List every key that is present, in the order of `ids`, if the index has keys."""
        with self._fleet.lock:
            ids, keys = (self._fleet.ask_all(Call(verb)) for verb in ("ids", "keys"))
        by_id = sorted(pair for own in zip(ids, keys) for pair in zip(own[0], own[1] or ()))
        return [key for _, key in by_id] if self.has_keys else None

    def labels(self) -> list[Label]:
        """List every label that some row has, in ascending order."""
        labels = set().union(*self._fleet.ask_all(Call("labels")))
        return sorted(labels, key=lambda label: (isinstance(label, int), label))

    def ids_of(self, keys: Array) -> NDArray[np.int64]:
        """Give the id of each key, or `MISSING` for one that is absent. Every shard is asked."""
        return np.asarray(np.max(self._fleet.ask_all(Call("ids_of", (name_list("keys", keys),))), axis=0))

    def labels_of(self, ids: Array) -> list[list[Label]]:
        """List the labels of each of these ids. One that is absent is a ValueError."""
        given = id_list(ids)
        return list(self._gather("labels_of", given, np.empty(len(given), object)))

    def tune(self, queries: Array | None = None, k: int = 10, *, recall: float | None = None) -> None:
        """Tune each shard as `nearwarp.Index.tune` does. Each then reaches a `recall` among its own rows."""
        given = () if queries is None else (self._rows("queries", queries),)
        self._change(dict.fromkeys(range(self._fleet.shards), Call("tune", given, {"k": k, "recall": recall})))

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
    def calibrations(self) -> list[list[Calibration]]:
        """For each shard, what one of its replicas has measured so far."""
        return self._fleet.ask_all(Call("calibrations"))

    @property
    def memory_size(self) -> int:
        """The bytes of device memory that one replica of each shard holds."""
        return sum(self._fleet.ask_all(Call("memory_size")))

    def __len__(self) -> int:
        return sum(self._fleet.ask_all(Call("__len__")))

    def __contains__(self, id: int | str) -> bool:
        if isinstance(id, str):
            return self.has_keys and bool(self.contains(keys=[id])[0])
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
        rows, shards, settings = self._rows("queries", queries), self._fleet.shards, search_settings(settings)
        by_query = {name: settings[name] for name in ("filters", "labels") if settings.get(name) is not None}
        for name, values in by_query.items():
            if len(values) != len(rows):
                raise ValueError(f"{name}: there are {len(values)} for {len(rows)} queries")
        shares, calls = min(self._fleet.replicas, max(len(rows) // _LEAST_SHARE, 1)), []
        for share in range(shares):
            part = slice(len(rows) * share // shares, len(rows) * (share + 1) // shares)
            call = Call(verb, (rows[part], size), {**settings, **{name: own[part] for name, own in by_query.items()}})
            calls += [(shard, call) for shard in range(shards)]
        found = self._fleet.ask(calls)
        return [found[first : first + shards] for first in range(0, len(found), shards)]

    def _with_keys(self, merged: Any, shares: list[list[Any]]) -> Any:
        """Merged results, with the keys that the shards' own results have."""
        if not self.has_keys:
            return merged
        keyed = [found for share in shares for found in share if found.keys is not None]
        key_of = {id: key for found in keyed for id, key in zip(found.ids.ravel().tolist(), found.keys.ravel())}
        keys = np.fromiter(map(key_of.get, merged.ids.ravel().tolist()), object, merged.ids.size)
        return with_keys(merged, keys.reshape(merged.ids.shape))

    def _owners(self, ids: NDArray[np.uint64]) -> list[tuple[int, NDArray[Any]]]:
        return [(shard, own) for shard, own in enumerate(positions_by_shard(ids, self._fleet.shards)) if len(own)]

    def _gather(self, verb: str, ids: NDArray[np.uint64], results: NDArray[Any]) -> NDArray[Any]:
        owners = self._owners(ids)
        for (_, own), found in zip(owners, self._fleet.ask([(at, Call(verb, (ids[own],))) for at, own in owners])):
            results[own] = _source.objects(found) if isinstance(found, list) else found
        return results

    def _block(self, rows: Array, ids: Array | None, keys: Array | None, labels: Array | None) -> _source.Block:
        """New rows, checked. A shard would refuse most of this too, but the others would then have to be restored."""
        rows = self._rows("rows", rows)
        given, *names = tags(rows.shape, ids, keys, labels)
        block = _source.Block(rows, given, *map(_source.objects, names))
        for name, values in block._asdict().items():
            if values is not None and len(values) != len(rows):
                raise ValueError(f"{name}: there are {len(values)} for {len(rows)} rows")
        if given is not None and (len(np.unique(given)) < len(given) or len(given) and given.max() >= 2**63):
            raise ValueError("ids: must be distinct, and below 2**63")
        refuse_repeated(() if block.keys is None else block.keys)
        return block

    def _insert(self, verb: str, block: _source.Block) -> None:
        with self._fleet.lock:
            ids = self._ids_for(block, replaces=verb == "upsert")
            keeps_keys = block.keys is None and self.has_keys and len(self) > 0
            parts = {shard: block._replace(ids=ids).picked(own) for shard, own in self._owners(ids)}
            self._change(
                {
                    at: Call(verb, (own.rows, own.ids), {"keys": own.keys, "labels": own.labels})
                    for at, own in parts.items()
                }
            )
            if len(ids):
                self._next_id = max(self._next_id, int(ids.max()) + 1)
                self.has_keys = block.keys is not None or keeps_keys

    def _ids_for(self, block: _source.Block, replaces: bool) -> NDArray[np.uint64]:
        """The ids of new rows. It refuses what only a view of all the shards shows."""
        known = np.full(len(block.rows), MISSING) if block.keys is None else self.ids_of(block.keys)
        is_known = known != MISSING
        if block.keys is not None and not replaces and is_known.any():
            raise ValueError(f"keys: {block.keys[is_known][0]!r} is already in the index")
        ids = np.where(is_known, known, self._next_id + np.cumsum(~is_known) - 1) if block.ids is None else block.ids
        if (ids.astype(np.int64) != known)[is_known].any():
            raise ValueError("ids: differ from those that the keys have")
        lacks_keys = self.has_keys and block.keys is None
        if block.ids is not None and (lacks_keys or not replaces):
            is_present = self.contains(ids)
            if not replaces and is_present.any():
                raise ValueError(f"ids: {ids[is_present][0]} is already in the index")
            lacks_keys &= not is_present.all()
        if lacks_keys and len(ids) and len(self):
            raise ValueError("keys: must be given, since every row of the index has one")
        return id_list(ids)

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
