"""Time `nearwarp.torch` as a model calls it, beside plain PyTorch. A time includes the wait for the device.

python3 bench/point_clouds.py [cuda | cpu]
"""

import json
import statistics
import sys
import time
from collections.abc import Callable

import nearwarp.torch
import torch
from torch import Tensor

SECONDS = 1.0
"""Each call is repeated for this long, and at least three times."""


def median_milliseconds(call: Callable[[], object], device: torch.device) -> float:
    times: list[float] = []
    while len(times) < 4 or sum(times[1:]) < SECONDS:
        started = time.perf_counter()
        call()
        if device.type == "cuda":
            torch.cuda.synchronize()
        times.append(time.perf_counter() - started)
    # The first call loads the kernels.
    return round(1e3 * statistics.median(times[1:]), 4)


def plain_fps(clouds: Tensor, count: int) -> Tensor:
    rows = torch.arange(len(clouds), device=clouds.device)
    gaps = torch.full(clouds.shape[:2], torch.inf, device=clouds.device)
    samples = [torch.zeros_like(rows)]
    while len(samples) < count:
        gaps = gaps.minimum((clouds - clouds[rows, samples[-1], None]).square().sum(2))
        samples.append(gaps.argmax(1))
    return torch.stack(samples, 1)


def main() -> None:
    device = torch.device(sys.argv[1] if len(sys.argv) > 1 else "cuda")
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu"
    torch.manual_seed(0)

    def report(row: str, **calls: Callable[[], object]) -> None:
        times = {way: median_milliseconds(call, device) for way, call in calls.items()}
        print(json.dumps({"row": row, "device": name, **times}), flush=True)

    def made(count: int, points: int, dim: int) -> tuple[Tensor, Tensor, Tensor]:
        clouds = torch.rand(count, points, dim, device=device)
        return clouds, clouds.flatten(0, 1), torch.arange(count * points, device=device) // points

    for row, shape, k in ("torch/small", (4, 1024, 3), 20), ("torch/wide", (32, 1024, 256), 64):
        clouds, x, batch = made(*shape)
        report(
            row,
            ms=lambda: nearwarp.torch.knn_graph(x, k, batch, loop=True),
            dense_ms=lambda: nearwarp.torch.knn_points(clouds, clouds, K=k),
            pytorch_ms=lambda: torch.cdist(clouds, clouds).topk(k, largest=False),
        )
    clouds, x, batch = made(32, 16_384, 3)
    report("torch/fps", ms=lambda: nearwarp.torch.fps(x, batch, 0.25), pytorch_ms=lambda: plain_fps(clouds, 4096))


if __name__ == "__main__":
    main()
