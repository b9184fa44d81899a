"""Time one query from Python, for comparing with the scoreboard's `calls/` rows and `exact/sift-1q`.

python3 bench/python_calls.py DATA/sift-1m
"""

import json
import statistics
import sys
import time
from pathlib import Path
from typing import Any

import nearwarp
import torch

CALLS = 4000


def median_milliseconds(index: nearwarp.Index, query: Any) -> float:
    """Each call is timed with the dropping of the last one's results."""
    times = []
    for _ in range(CALLS):
        started = time.perf_counter()
        found = index.search(query, 10)
        times.append(time.perf_counter() - started)
    assert found.ids.shape == (1, 10)
    return 1e3 * statistics.median(times)


def main() -> None:
    folder = Path(sys.argv[1])
    index = nearwarp.FlatIndex.build(nearwarp.read_vectors(folder / "base.fbin"))
    query = nearwarp.read_vectors(folder / "query.fbin")[:1]
    for row, given in ("python/on-host", query), ("python/on-device", torch.from_numpy(query).cuda()):
        print(json.dumps({"row": row, "device": index.device.name, "ms": median_milliseconds(index, given)}))


if __name__ == "__main__":
    main()
