"""A data set too large to store: each chunk is made on the GPU from its number, in a few milliseconds.

It is synthetic, with the distribution of make_data.py's deep-10m or embed-1m, drawn afresh.
"""

import torch
from torch.nn.functional import normalize

CHUNK_ROWS = 1_000_000
# For each set, its dimension, its latent dimension and its seed.
SHAPES = {"deep": (96, 24, 2), "embed": (768, 48, 1)}
TOPICS = 2000


def decay(count: int, power: float) -> torch.Tensor:
    return torch.arange(1, count + 1, device="cuda") ** -power


class Stream:
    def __init__(self, name: str = "deep") -> None:
        self.dim, self.latent_dim, seed = SHAPES[name]
        self.generator = torch.Generator("cuda").manual_seed(seed)
        self.topics = self._normal(TOPICS, self.latent_dim)
        self.bend = self._normal(self.latent_dim, 1024) / self.latent_dim**0.5
        self.lift = self._normal(1024, self.dim) / 32
        self.rotation = torch.linalg.qr(self._normal(self.dim, self.dim)).Q
        self.shift = self._normal(self.dim) / self.dim**0.5

    def _normal(self, *shape: int) -> torch.Tensor:
        return torch.randn(*shape, generator=self.generator, device="cuda")

    def _draw(self, count: int, seed: int) -> torch.Tensor:
        self.generator.manual_seed(1000 + seed)
        topic = torch.multinomial(decay(TOPICS, 0.7), count, True, generator=self.generator)
        point = (0.8 * self.topics[topic] + self._normal(count, self.latent_dim)) * decay(self.latent_dim, 0.25) * 2
        # float16 makes the wide step quick, and the noise after it fills in the low bits.
        point = ((point.half() @ self.bend.half()).tanh_() @ self.lift.half()).float()
        point = (point + 0.1 * self._normal(count, self.dim)) * decay(self.dim, 0.3)
        return normalize(normalize(point @ self.rotation) + 0.4 * self.shift)

    def chunk(self, number: int) -> torch.Tensor:
        return self._draw(CHUNK_ROWS, number)

    def rows(self, count: int) -> torch.Tensor:
        rows = torch.empty(count, self.dim, device="cuda")
        for number, chunk in enumerate(rows.split(CHUNK_ROWS)):
            chunk.copy_(self.chunk(number)[: len(chunk)])
        torch.cuda.empty_cache()
        return rows

    def queries(self, count: int) -> torch.Tensor:
        return self._draw(count, -1)
