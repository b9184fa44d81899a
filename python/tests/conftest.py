"""The tests run on the automatic device: a GPU if there is one, and else the CPU."""

import subprocess
import sys

import numpy as np
import pytest


def pytest_configure(config):
    config.addinivalue_line("filterwarnings", "ignore:no GPU found")


@pytest.fixture(params=["cpu", "cuda"])
def place(request):
    """Each of PyTorch's devices that this machine has."""
    import torch

    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    torch.manual_seed(3)
    return request.param


@pytest.fixture
def random():
    return np.random.default_rng(7)


@pytest.fixture
def base(random):
    return random.normal(size=(300, 12)).astype(np.float32)


@pytest.fixture
def queries(random):
    return random.normal(size=(9, 12)).astype(np.float32)


@pytest.fixture
def truth():
    """The ids and the distances of a float64 search."""

    def search(base, queries, k, metric="l2"):
        base, queries = np.asarray(base, np.float64), np.asarray(queries, np.float64)
        if metric == "l2":
            costs = np.square(queries[:, None] - base).sum(-1)
        elif metric == "ip":
            costs = -queries @ base.T
        else:
            costs = 1 - queries @ base.T / np.outer(np.linalg.norm(queries, axis=1), np.linalg.norm(base, axis=1))
        ids = np.argsort(costs, kind="stable")[:, :k]
        return ids, np.take_along_axis(costs, ids, 1) * (-1 if metric == "ip" else 1)

    return search


@pytest.fixture
def command(tmp_path):
    """Runs the command in `tmp_path`. Returns its output, or with `fails`, checks its message."""

    def run(words, fails=None):
        done = subprocess.run(
            [sys.executable, "-m", "nearwarp", *words.split()], cwd=tmp_path, capture_output=True, text=True
        )
        assert done.returncode == (fails is not None) and (fails or "") in done.stderr, done.stderr
        return done.stdout + done.stderr

    return run
