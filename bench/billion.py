#!/usr/bin/env python3
"""Fill IVF-PQ with a billion rows by `add` alone, and search it. It needs a GPU with 80 GB, and prints JSON lines."""

import json
import time

import nearwarp
import torch
from stream_data import CHUNK_ROWS, Stream

ROWS = 1_000_000_000
LISTS = 65_536
CODE_BYTES = 48
TRAINING_CHUNKS = 8
CHUNKS_PER_ADD = 10
CHECKED_ROWS = 1000


def main() -> None:
    stream = Stream()
    started = time.perf_counter()
    sample = stream.rows(TRAINING_CHUNKS * CHUNK_ROWS)
    index = nearwarp.IvfPqIndex.train(sample, n_lists=LISTS, pq_dim=CODE_BYTES, id_storage="device32")
    del sample
    training = time.perf_counter() - started
    adding = 0.0
    for first in range(0, ROWS // CHUNK_ROWS, CHUNKS_PER_ADD):
        rows = torch.cat([stream.chunk(number) for number in range(first, first + CHUNKS_PER_ADD)])
        torch.cuda.synchronize()
        started = time.perf_counter()
        index.add(rows)
        adding += time.perf_counter() - started
        del rows
    torch.cuda.empty_cache()
    facts = {"rows": len(index), "training_s": training, "adding_s": adding, "gigabytes": index.memory_size / 1e9}
    print(json.dumps({"row": "big/pq-1b-build", **facts}), flush=True)

    # Rows from the first chunk and from the last must find themselves.
    for number in (0, ROWS // CHUNK_ROWS - 1):
        found = index.search(stream.chunk(number)[:CHECKED_ROWS], 1, n_probes=8).ids
        wanted = torch.arange(CHECKED_ROWS, device="cuda") + number * CHUNK_ROWS
        share = (found[:, 0] == wanted).float().mean().item()
        print(json.dumps({"row": "big/pq-1b-check", "chunk": number, "found_itself": share}), flush=True)


if __name__ == "__main__":
    main()
