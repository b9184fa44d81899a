#!/usr/bin/env python3
"""Time an exact search of 25 million rows of 768 dimensions, whose 77 GB stay on the host; one JSON line."""

import json

import torch
from hundred_million import QUERIES, timed
from nearwarp import FlatIndex
from stream_data import CHUNK_ROWS, Stream

ROWS = 25_000_000
CHECKED_QUERIES = 100

if __name__ == "__main__":
    stream = Stream("embed")
    queries = stream.queries(QUERIES)
    index = FlatIndex.build(stream.chunk(0), metric="ip", keep_rows="host")
    index.reserve(ROWS)
    best = (queries[:CHECKED_QUERIES] @ stream.chunk(0).T).amax(1)
    for number in range(1, ROWS // CHUNK_ROWS):
        chunk = stream.chunk(number)
        index.add(chunk)
        best = torch.maximum(best, (queries[:CHECKED_QUERIES] @ chunk.T).amax(1))
    index.search(queries, 10)
    ms, found = timed(lambda: index.search(queries, 10))
    torch.testing.assert_close(found.distances[:CHECKED_QUERIES, 0], best)
    print(json.dumps({"data": "embed-25m", "op": "nearwarp_exact", "ms": ms, "device_gb": index.memory_size / 1e9}))
