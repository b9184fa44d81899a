"""What runs on workers: sorting a block's rows by shard, and the actor that holds one shard."""

from collections.abc import Mapping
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
    """One more than the largest id, and then each shard's rows and ids."""
    rows, ids = block
    check_finite("source", rows, first)
    ids = np.arange(first, first + len(rows), dtype=np.uint64) if ids is None else ids
    return [int(ids.max()) + 1, *((rows[own], ids[own]) for own in positions_by_shard(ids, shards))]


@ray.remote
class Shard:
    """One replica of one shard. It runs calls in the order in which they were sent."""

    def build(self, kind: str, parts: list[Any], sample: list[Any], settings: dict[str, Any]) -> Reply:
        """Index the parts. An IVF shard that gets no rows is trained on the block in `sample`."""
        return reply(lambda: self._build(kind, parts, sample, settings))

    def _build(self, kind: str, parts: list[Any], sample: list[Any], settings: dict[str, Any]) -> None:
        rows, ids = map(np.concatenate, zip(*ray.get(parts)))
        builder: Any = _index.KINDS[kind]
        if len(rows) == 0 and hasattr(builder, "train"):
            self.index = builder.train(ray.get(sample[0])[0], **settings)
        else:
            self.index = builder.build(rows, ids, **settings)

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
