"""Semantic search over the docstrings of Python's standard library.

pip install ./python sentence-transformers
python examples/semantic_search.py "delete a folder and all that is in it"
"""

import importlib
import inspect
import sys

import nearwarp
from sentence_transformers import SentenceTransformer

MODULES = "base64 calendar csv gzip heapq itertools json math os os.path random re shutil statistics textwrap time"
QUESTIONS = ["delete a folder and all that is in it", "put a list in random order", "wait for a few seconds"]


def passages() -> dict[str, str]:
    """The first paragraph of each public function's docstring, by the function's name."""
    return {
        f"{module}.{name}": " ".join(text.split("\n\n")[0].split())
        for module in MODULES.split()
        for name, function in inspect.getmembers(importlib.import_module(module), inspect.isroutine)
        if not name.startswith("_") and (text := inspect.getdoc(function))
    }


def main() -> None:
    names, texts = zip(*passages().items())
    model = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2")
    index = nearwarp.FlatIndex.build(model.encode(list(texts), convert_to_tensor=True), metric="cosine")

    questions = sys.argv[1:] or QUESTIONS
    ids, distances = index.search(model.encode(questions, convert_to_tensor=True), k=3)
    for question, row_ids, row_distances in zip(questions, ids.tolist(), distances.tolist()):
        print(question)
        for id, distance in zip(row_ids, row_distances):
            print(f"  {1 - distance:.2f}  {names[id]}: {texts[id][:80]}")


if __name__ == "__main__":
    main()
