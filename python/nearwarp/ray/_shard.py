"""What runs on workers: sorting a block's rows by shard, and the actor that holds one shard."""

import zlib
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import ray

from .. import _index
from ._cluster import Reply, reply
from ._placement import positions_by_shard
from ._source import Block, check_finite


class Call(NamedTuple):
    """A method or a property of an index, with its arguments."""

    verb: str
    arguments: tuple[Any, ...] = ()
    keywords: Mapping[str, Any] = {}


@ray.remote
def scatter(block: Block, first: int, shards: int) -> list[Any]:
    """One more than the largest id, and then each shard's part of the block."""
    check_finite("source", block.rows, first)
    ids = np.arange(first, first + len(block.rows), dtype=np.uint64) if block.ids is None else block.ids
    return [int(ids.max()) + 1, *(block._replace(ids=ids).picked(own) for own in positions_by_shard(ids, shards))]


@ray.remote
def scatter_keys(block: Block, parts: int) -> list[Any]:
    """A spare value, and then the keys by their hashes. Equal keys go to one part, though they go to any shards."""
    by_hash: list[list[Any]] = [[] for _ in range(parts)]
    for key in () if block.keys is None else block.keys:
        by_hash[zlib.crc32(str(key).encode()) % parts].append(key)
    return [None, *by_hash]


@ray.remote
def check_keys(parts: list[Any]) -> None:
    """Refuse a key that comes twice in these parts."""
    refuse_repeated([key for part in ray.get(parts) for key in part])


def refuse_repeated(keys: Iterable[Any]) -> None:
    """Refuse a key that comes twice. No shard would notice if its rows went to different ones."""
    for key, count in Counter(keys).most_common(1):
        if count > 1:
            raise ValueError(f"keys: {key!r} appears twice")


@ray.remote
class Shard:
    """One replica of one shard. It runs calls in the order in which they were sent."""

    def build(self, kind: str, parts: list[Any], sample: list[Any], settings: dict[str, Any]) -> Reply:
        """Index the parts. An IVF shard that gets no rows is trained on the block in `sample`."""
        return reply(lambda: self._build(kind, parts, sample, settings))

    def _build(self, kind: str, parts: list[Any], sample: list[Any], settings: dict[str, Any]) -> None:
        rows, ids, keys, labels = (None if own[0] is None else np.concatenate(own) for own in zip(*ray.get(parts)))
        assert rows is not None
        builder: Any = _index.KINDS[kind]
        if len(rows) == 0 and hasattr(builder, "train"):
            self.index = builder.train(ray.get(sample[0])[0], **settings)
        else:
            self.index = builder.build(rows, ids, keys=keys, labels=labels, **settings)

    def restore(self, path: str, changes: list[Call], keep_rows: Any) -> Reply:
        """Open the saved shard, and make the changes that were acknowledged since. Their warnings are not repeated."""
        self.index, messages = reply(lambda: _index.open(path, keep_rows=keep_rows))
        for change in changes:
            self.run(change)
        return Reply(None, messages)

    def run(self, call: Call) -> Reply:
        """Call a method of the index, or read a property."""
        member = getattr(self.index, call.verb)
        return reply(lambda: member(*call.arguments, **call.keywords) if callable(member) else member)
