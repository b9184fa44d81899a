#!/usr/bin/env python3
"""Check what `recall=` reaches with held-out queries, and compare its time with the best setting chosen by hand.

python3 bench/recall_targets.py SET .. [--rows ROWS] [--kinds KIND ..]

A set is a name of hard_data.py, or a folder that make_data.py filled. It prints one JSON line for each set, kind and
target, and another once the index has been tuned on 1,000 other queries.
"""

import argparse
import json
import math
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import hard_data
import nearwarp
import numpy as np
import torch

K = 10
TARGETS = (0.9, 0.95, 0.99)
QUERIES = 2000
TUNING_QUERIES = 1000
REPEATS = 7
KINDS: dict[str, tuple[Any, dict[str, Any]]] = {
    "ivf-flat": (nearwarp.IvfFlatIndex, {}),
    "cagra": (nearwarp.CagraIndex, {}),
    "ivf-pq": (nearwarp.IvfPqIndex, {"keep_rows": "device"}),
    "ivf-rabitq": (nearwarp.IvfRabitqIndex, {"keep_rows": "device"}),
    "codes-only": (nearwarp.IvfRabitqIndex, {"bits_per_dim": 8}),
}
Settings = Callable[[int], dict[str, Any]]


def load(name: str, rows: int) -> tuple[Any, Any, Any]:
    """The base, the queries and the metric."""
    if name in hard_data.NAMES:
        return hard_data.make(name, rows, QUERIES + TUNING_QUERIES)
    base, queries = (np.array(nearwarp.read_vectors(Path(name) / file)) for file in ("base.fbin", "query.fbin"))
    return base[:rows], queries[: QUERIES + TUNING_QUERIES], "ip" if "embed" in name else "l2"


class Trial:
    """Searches of one index for the same queries."""

    def __init__(self, index: nearwarp.Index, base: Any, queries: Any) -> None:
        self.index, self.queries = index, queries
        # Finding the settings by hand scores hundreds of searches, which would take NumPy many minutes.
        self.base = torch.as_tensor(base, device="cuda" if torch.cuda.is_available() else "cpu")
        self.bounds = self.costs(nearwarp.knn(base, queries, K, metric=index.metric).ids).max(1, keepdims=True)

    def costs(self, ids: Any) -> Any:
        rows = self.base[torch.as_tensor(ids, device=self.base.device)].double()
        queries = torch.as_tensor(self.queries[:, None], device=self.base.device).double()
        if self.index.metric == "l2":
            return (rows - queries).square().sum(2).cpu().numpy()
        lengths = rows.norm(dim=2) if self.index.metric == "cosine" else 1
        return (-(rows * queries).sum(2) / lengths).cpu().numpy()

    def recall(self, settings: dict[str, Any]) -> float:
        """A row that is as near as the true k-th counts as found."""
        ids = self.index.search(self.queries, K, **settings).ids
        return float(((self.costs(ids) <= self.bounds) & (ids >= 0)).mean())

    def milliseconds(self, *choices: dict[str, Any]) -> list[float]:
        """The least time of each choice. They take turns, so that a busy machine slows them alike."""
        least = [math.inf] * len(choices)
        for _ in range(REPEATS):
            for at, settings in enumerate(choices):
                started = time.perf_counter()
                self.index.search(self.queries, K, **settings)
                least[at] = min(least[at], 1e3 * (time.perf_counter() - started))
        return least

    def ladders(self) -> Iterator[tuple[Settings, int]]:
        """Each way to raise the effort, with the most that it takes."""
        lists = self.index.params.get("n_lists")
        if lists is None:
            yield (lambda steps: {"itopk_size": max(steps, K), "max_iterations": steps}), 1024
            yield (lambda _: {"algo": "scan"}), 1
            return
        reranks = self.index.kind != "ivf-flat" and self.index.kept_rows != "none"
        for ratio in (1.2, 1.5, 2, 3, 4, 8, 16, 64) if reranks else (None,):
            yield (lambda probes: {"n_probes": probes, "refine_ratio": ratio}), lists

    def by_hand(self, target: float) -> Iterator[dict[str, Any]]:
        """The least effort of each ladder that reaches the target on these very queries."""
        for settings, most in self.ladders():
            too_little, enough = 0, 1
            while not (is_reached := self.recall(settings(enough)) >= target) and enough < most:
                too_little, enough = enough, min(2 * enough, most)
            while is_reached and enough - too_little > 1 + enough // 32:
                middle = (too_little + enough) // 2
                too_little, enough = (
                    (too_little, middle) if self.recall(settings(middle)) >= target else (middle, enough)
                )
            if is_reached:
                yield settings(enough)

    def compare(self, target: float, by_hand: list[dict[str, Any]]) -> dict[str, Any]:
        try:
            recall = self.recall({"recall": target})
        except ValueError as error:
            return {"refused": str(error), "by_hand": by_hand}
        ms, *others = self.milliseconds({"recall": target}, *by_hand)
        chosen = next(known.settings for known in self.index.calibrations if known.recall == target)
        facts = {"recall": round(recall, 4), "ms": round(ms, 2), "chosen": chosen}
        if not others:
            return facts
        return {**facts, "ratio": round(ms / min(others), 2), "by_hand": by_hand[others.index(min(others))]}


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("sets", nargs="+")
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--kinds", nargs="+", default=list(KINDS), choices=KINDS)
    arguments = parser.parse_args()
    for name in arguments.sets:
        base, queries, metric = load(name, arguments.rows)
        for kind in arguments.kinds:
            builder, settings = KINDS[kind]
            index = builder.build(base, metric=metric, **settings)
            trial = Trial(index, base, queries[:QUERIES])
            by_hand = {target: list(trial.by_hand(target)) for target in TARGETS}
            for is_tuned in False, True:
                if is_tuned:
                    index.tune(queries[QUERIES:], K)
                for target in TARGETS:
                    case = {"set": name, "kind": kind, "tuned": is_tuned, "target": target}
                    print(json.dumps({**case, **trial.compare(target, by_hand[target])}), flush=True)


if __name__ == "__main__":
    main()
