"""The actors of a sharded index, and bringing back those that are lost."""

import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import GetTimeoutError, OutOfMemoryError, RayActorError

from ._cluster import fetch
from ._shard import Call, Shard

_ATTEMPTS = 3
_LOST = (RayActorError, OutOfMemoryError)
"""What a call on a dead actor raises. The second is for one that Ray's memory monitor killed."""


class ShardUnavailableError(RuntimeError):
    """A shard was lost, and could not be restored in time. Nothing was changed, and a later call tries again."""


@dataclass
class _Replica:
    actor: Any
    restoring: Any
    """A reference that is ready once the actor has its shard; None when that has been seen."""


class Fleet:
    """Replicas of each shard, each of which equals the shard's file with its log of changes made.

    A change holds the lock until it is acknowledged or undone. A question holds it only to be sent: actors keep the
    order of their calls, so it sees each change on all shards or on none.
    """

    def __init__(self, shards: int, replicas: int, options: Mapping[str, Any], timeout: float) -> None:
        self.lock = threading.RLock()
        self.shards, self.replicas = shards, replicas
        self.keep_rows: str | None = None
        """Where a shard that is opened from its file keeps its rows."""
        self._options, self._timeout = options, timeout
        self._files: list[Path] = []
        self._logs: list[list[Call]] = [[] for _ in range(shards)]
        self._members: dict[tuple[int, int], _Replica] = {}
        self._turns = [0] * shards
        self._is_closed = False

    def build(self, arguments: Sequence[tuple[Any, ...]], files: list[Path]) -> None:
        """Have one actor build and save each shard, from which the others then start."""
        for shard in range(self.shards):
            self._members[shard, 0] = _Replica(self._new_actor(), None)
        actors = [member.actor for member in self._members.values()]
        try:
            fetch([actor.__ray_ready__.remote() for actor in actors], self._timeout)
            fetch([actor.build.remote(*own) for actor, own in zip(actors, arguments)])
            fetch([actor.run.remote(Call("save", (file,))) for actor, file in zip(actors, files)])
        except (GetTimeoutError, *_LOST) as error:
            raise ShardUnavailableError(f"an actor with {self._options} did not start, or was lost") from error
        self.start(files)

    def start(self, files: list[Path]) -> None:
        """Start the replicas that are not running, and wait for them."""
        self.rebase(files)
        places = [(shard, replica) for shard in range(self.shards) for replica in range(self.replicas)]
        for place in places:
            if place not in self._members:
                self._replace(place)
        for place in places:
            self._ready(place)

    def rebase(self, files: list[Path]) -> None:
        """Restore from these files from now on. They hold every change so far."""
        self._files, self._logs = files, [[] for _ in files]

    def ask(self, calls: Sequence[tuple[int, Call]]) -> list[Any]:
        """The answer of some replica of its shard to each call, all from one state of the index."""
        for _ in range(_ATTEMPTS):
            with self.lock:
                asked = [self._any_replica(shard) for shard, _ in calls]
                sent = [member.actor.run.remote(call) for (_, member), (_, call) in zip(asked, calls)]
            answers, lost = [], []
            for (place, member), reference in zip(asked, sent):
                try:
                    answers.append(fetch(reference))
                except _LOST:
                    lost.append(place[0])
                    with self.lock:
                        if self._members.get(place) is member:
                            self._replace(place)
            if not lost:
                return answers
        raise ShardUnavailableError(f"shard {lost[0]} was lost again each time that it was restored")

    def ask_all(self, call: Call) -> list[Any]:
        """Each shard's answer."""
        return self.ask([(shard, call) for shard in range(self.shards)])

    def change(self, calls: Mapping[int, Call]) -> list[Any]:
        """Make each call on every replica of its shard, or else none of them. Returns each shard's answer."""
        with self.lock:
            answers: dict[tuple[int, int], Any] = {}
            touched: set[tuple[int, int]] = set()
            try:
                self._make(calls, answers, touched)
            except BaseException:
                # The log lacks this change, so restoring a replica undoes it.
                for place in touched:
                    self._replace(place)
                raise
            for shard, call in calls.items():
                self._logs[shard].append(call)
            return [answers[shard, 0] for shard in calls]

    def _make(
        self, calls: Mapping[int, Call], answers: dict[tuple[int, int], Any], touched: set[tuple[int, int]]
    ) -> None:
        left = [(shard, replica) for shard in calls for replica in range(self.replicas)]
        for _ in range(_ATTEMPTS):
            actors = [self._ready(place).actor for place in left]
            touched.update(left)
            for place, reference in zip(left, [actor.run.remote(calls[at[0]]) for actor, at in zip(actors, left)]):
                try:
                    answers[place] = fetch(reference)
                except _LOST:
                    self._replace(place)
                    touched.remove(place)
            if not (left := [place for place in left if place not in answers]):
                return
        raise ShardUnavailableError(f"shard {left[0][0]} was lost again each time that it was restored")

    def actors(self) -> list[list[Any]]:
        """Each shard's actors."""
        with self.lock:
            self._check_open()
            return [[self._members[shard, at].actor for at in range(self.replicas)] for shard in range(self.shards)]

    def close(self) -> None:
        """End the actors."""
        with self.lock:
            self._is_closed = True
            while self._members and ray.is_initialized():
                ray.kill(self._members.popitem()[1].actor)

    def _check_open(self) -> None:
        if self._is_closed:
            raise ValueError("the index is closed")

    def _new_actor(self) -> Any:
        # Ray's own restart would give an actor with no shard.
        return Shard.options(**{**self._options, "max_restarts": 0}).remote()  # type: ignore[attr-defined]

    def _replace(self, place: tuple[int, int]) -> None:
        if place in self._members:
            ray.kill(self._members[place].actor)
        actor = self._new_actor()
        restoring = actor.restore.remote(self._files[place[0]], self._logs[place[0]], self.keep_rows)
        self._members[place] = _Replica(actor, restoring)

    def _ready(self, place: tuple[int, int]) -> _Replica:
        self._check_open()
        for attempt in range(1, _ATTEMPTS + 1):
            member = self._members[place]
            try:
                if member.restoring is not None:
                    fetch(member.restoring, self._timeout)
                member.restoring = None
                break
            except GetTimeoutError as error:
                raise ShardUnavailableError(f"shard {place[0]} was not ready within {self._timeout} s") from error
            except Exception as error:
                self._replace(place)
                if attempt == _ATTEMPTS:
                    raise ShardUnavailableError(f"shard {place[0]} cannot be restored: {error}") from error
        return member

    def _any_replica(self, shard: int) -> tuple[tuple[int, int], _Replica]:
        """Replicas take turns. One that is still being restored is waited for only if all are."""
        self._check_open()
        self._turns[shard] += 1
        places = [(shard, (self._turns[shard] + step) % self.replicas) for step in range(self.replicas)]
        for place in places:
            member = self._members[place]
            if member.restoring is not None and ray.wait([member.restoring], timeout=0)[0]:
                try:
                    fetch(member.restoring)
                    member.restoring = None
                except Exception:
                    self._replace(place)
            if member.restoring is None:
                return place, member
        return places[0], self._ready(places[0])
