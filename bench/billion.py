#!/usr/bin/env python3
"""Fill IVF-RaBitQ with a billion rows by `train` and `add`, and search it; one JSON line a case.

It needs a GPU with 80 GB. Making the rows, and finding their true neighbours, are not part of any time.
"""

import argparse
import json
from functools import partial

import torch
from hundred_million import CANDIDATES, QUERIES, sweep, timed
from nearwarp import IvfRabitqIndex, knn
from stream_data import CHUNK_ROWS, Stream

BITS = 4
TRAINING_ROWS_PER_LIST = 128
CHUNKS_PER_ADD = 10
TRUE_K = 10


class Truth:
    """The true neighbours among the rows so far."""

    def __init__(self, queries: torch.Tensor) -> None:
        self.queries = queries
        self.ids = torch.zeros(len(queries), TRUE_K, dtype=torch.int64, device="cuda")
        self.distances = torch.full((len(queries), TRUE_K), torch.inf, device="cuda")

    def add(self, rows: torch.Tensor, first_id: int) -> None:
        ids, distances = knn(rows, self.queries, TRUE_K)
        self.distances, places = torch.cat([self.distances, distances], 1).topk(TRUE_K, largest=False)
        self.ids = torch.cat([self.ids, ids + first_id], 1).gather(1, places)


def main(millions: int, lists: int) -> None:
    stream = Stream()
    truth = Truth(stream.queries(QUERIES))
    sample = stream.rows(TRAINING_ROWS_PER_LIST * lists)
    training_ms, index = timed(
        partial(IvfRabitqIndex.train, sample, n_lists=lists, bits_per_dim=BITS, id_storage="device32")
    )
    del sample
    adding_ms, _ = timed(lambda: index.reserve(millions * CHUNK_ROWS))
    for first in range(0, millions, CHUNKS_PER_ADD):
        rows = torch.cat([stream.chunk(number) for number in range(first, min(millions, first + CHUNKS_PER_ADD))])
        adding_ms += timed(partial(index.add, rows))[0]
        truth.add(rows, first * CHUNK_ROWS)
        del rows
    data = f"deep-{millions}m"
    times = {"ms": training_ms + adding_ms, "training_ms": training_ms}
    size = {"lists": lists, "bits": BITS, "bytes_per_row": index.memory_size / len(index)}
    print(json.dumps({"data": data, "op": "nearwarp_rabitq_build", **times, **size}), flush=True)
    sweep(
        data, "nearwarp_rabitq", lambda probes: index.search(truth.queries, CANDIDATES, n_probes=probes).ids, truth.ids
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--millions", type=int, default=1000, help="the rows, in millions")
    parser.add_argument("--lists", type=int, default=65_536, help="the number of lists")
    main(**vars(parser.parse_args()))
