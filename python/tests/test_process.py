"""The package among threads, signals and other programs."""

import os
import signal
import subprocess
import sys
import sysconfig
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import nearwarp
import numpy as np
import pytest
from numpy.testing import assert_array_equal


def interrupt_a_search(device, rows):
    # A job that was started in the background inherits the signal as ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    index = nearwarp.FlatIndex.build(np.random.default_rng(0).normal(size=(rows, 32)), device=device)
    timer = threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT))
    queries = np.ones((4_000_000, 32), np.uint8)
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        index.search(queries, 1)
    assert len(index) == rows


@pytest.mark.parametrize(("device", "rows"), [("emulator", 20_000), ("cpu", 2_000_000)])
def test_ctrl_c_from_a_python_thread_cancels_long_work(device, rows):
    """The thread runs only if the GIL is free. The search is very long, so it has a process that can be killed."""
    program = f"import test_process; test_process.interrupt_a_search({device!r}, {rows})"
    subprocess.run([sys.executable, "-c", program], check=True, cwd=Path(__file__).parent, timeout=300)


def test_a_callback_hears_progress_and_can_cancel(base):
    heard = []
    nearwarp.knn(base, base, 1, progress=lambda done, total: heard.append((done, total)))
    assert (heard[0], heard[-1]) == ((0, 300), (300, 300))
    with pytest.raises(ZeroDivisionError):
        nearwarp.CagraIndex.build(base, progress=lambda done, total: 1 / 0)


def test_threads_search_during_changes(base, queries):
    index = nearwarp.FlatIndex.build(base)
    wanted = index.search(queries, 3)

    def work(turn):
        return index.search(queries, 3, progress=lambda *_: None) if turn % 4 else index.add(base[:2] + 100)

    for found in filter(None, ThreadPoolExecutor(4).map(work, range(16))):
        assert_array_equal(found, wanted)
    assert len(index) == 308


def test_importing_needs_numpy_alone():
    check = "import sys, nearwarp; assert not {'torch', 'ray', 'sklearn'} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", check], check=True)


def test_the_command_is_installed(tmp_path, base):
    np.save(tmp_path / "base.npy", base)
    command = [f"{sysconfig.get_path('scripts')}/nearwarp", "knn", "base.npy", "base.npy", "-k", "2", "-o"]
    subprocess.run([*command, "out.npz"], check=True, cwd=tmp_path)
    assert_array_equal(np.load(tmp_path / "out.npz")["ids"], nearwarp.knn(base, base, 2).ids)
    failed = subprocess.run([*command, "out.jpg"], cwd=tmp_path, capture_output=True, text=True)
    assert failed.returncode == 1 and "out.jpg" in failed.stderr


FORK = """
import multiprocessing, threading, numpy as np, nearwarp
rows = np.random.default_rng(0).normal(size=(40_000, 2)).astype(np.float32)
index = nearwarp.FlatIndex.build(rows[:999])
index.search(rows[:9], 1)

def child(_):
    try:
        ids = np.random.default_rng(0).permutation(len(rows))
        assert nearwarp.FlatIndex.build(rows, ids).contains([5]).all()
        return index.search(rows[:3], 1).ids.ravel().tolist()
    except RuntimeError as error:
        return str(error)

def fork():
    with multiprocessing.get_context("fork").Pool(1) as pool:
        print(pool.map_async(child, [0]).get(100)[0])
"""


def run(program, **options):
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=200, **options)
    return done.stdout or done.stderr


def test_a_forked_child_works_or_is_told_to_spawn():
    has_gpu = nearwarp.Device().ordinal is not None
    assert ("`spawn`" if has_gpu else "[0, 1, 2]") in run(FORK + "child(0); fork()")


def test_a_child_forked_during_another_threads_change_is_told_to_spawn():
    program = """
lists, inside, leave = nearwarp.IvfFlatIndex.build(rows[:99]), threading.Event(), threading.Event()
threading.Thread(target=lambda: lists.retrain(progress=lambda *_: (inside.set(), leave.wait()))).start()
inside.wait()
index = lists
fork()
leave.set()
"""
    assert "`spawn`" in run(FORK + program)


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_a_save_that_is_killed_leaves_nothing(tmp_path, ending):
    """Passing the limit on a file's size raises a signal, whose handler then ends the process in mid-save."""
    nearwarp.FlatIndex.build([[1.0]]).save(tmp_path / "a.nw")
    program = f"""
import ctypes, resource, signal, numpy as np, nearwarp
index, libc = nearwarp.FlatIndex.build(np.ones((999, 9))), ctypes.CDLL(None)
handler = ctypes.CFUNCTYPE(None, ctypes.c_int)(lambda _: signal.raise_signal({int(ending)}))
libc.signal(int(signal.SIGXFSZ), handler)
resource.setrlimit(resource.RLIMIT_FSIZE, (9999, 9999))
index.save("a.nw")
"""
    assert subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True).returncode == -ending
    assert os.listdir(tmp_path) == ["a.nw"] and len(nearwarp.open(tmp_path / "a.nw")) == 1


def test_a_read_only_folder_is_a_permission_error(tmp_path):
    tmp_path.chmod(0o555)
    program = """
import os, nearwarp
index = nearwarp.FlatIndex.build([[1.0]])
# Root may write anywhere.
os.geteuid() or os.seteuid(65534)
index.save("a.nw")
"""
    assert "PermissionError" in run(program, cwd=tmp_path)
