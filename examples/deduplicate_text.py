"""Find the near-duplicates among the docstrings of Python's standard library.

pip install ./python sentence-transformers
python examples/deduplicate_text.py         # shows pairs at each distance, to choose a radius by
python examples/deduplicate_text.py 0.05    # deduplicates within that radius
"""

import importlib
import inspect
import itertools
import sys

import nearwarp
import numpy as np
from numpy.typing import NDArray
from sentence_transformers import SentenceTransformer

MODULES = "bz2 cmath collections datetime decimal fractions gzip io lzma math ntpath pathlib posixpath queue threading"
BANDS = [0.0, 0.001, 0.02, 0.05, 0.1, 0.2, 0.3]
SHOWN = 3


def passages() -> list[str]:
    """The first paragraph of the docstring of each public function and method."""
    modules = [importlib.import_module(name) for name in MODULES.split()]
    classes = [kind for module in modules for _, kind in inspect.getmembers(module, inspect.isclass)]
    return [
        " ".join(text.split("\n\n")[0].split())
        for owner in [*modules, *classes]
        for name, function in inspect.getmembers(owner, inspect.isroutine)
        if not name.startswith("_") and (text := inspect.getdoc(function))
    ]


def show_bands(texts: list[str], rows: NDArray[np.float32]) -> None:
    nearest = nearwarp.knn_graph(rows, 1, metric="cosine")
    others, distances = nearest.ids[:, 0], nearest.distances[:, 0]
    random = np.random.default_rng(0)
    for low, high in itertools.pairwise(BANDS):
        band = np.flatnonzero((low <= distances) & (distances < high))
        print(f"{len(band)} of {len(texts)} passages have their nearest at {low} to {high}")
        for row in random.permutation(band)[:SHOWN]:
            print(f"  {distances[row]:.3f}  {texts[row][:100]}\n         {texts[others[row]][:100]}")


def deduplicate(texts: list[str], rows: NDArray[np.float32], radius: float) -> None:
    keep = nearwarp.deduplicate(rows, radius, metric="cosine")
    groups, sizes = np.unique(nearwarp.duplicate_groups(rows, radius, metric="cosine"), return_counts=True)
    print(f"{keep.sum()} of {len(texts)} passages are kept. They form {len(groups)} groups, of which the largest are:")
    for at in np.argsort(-sizes)[:SHOWN]:
        print(f"  {sizes[at]} like: {texts[groups[at]][:100]}")


def main() -> None:
    texts = passages()
    rows = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2").encode(texts)
    if len(sys.argv) > 1:
        deduplicate(texts, rows, float(sys.argv[1]))
    else:
        show_bands(texts, rows)


if __name__ == "__main__":
    main()
