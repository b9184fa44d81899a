"""Several actors on one GPU. On a machine with none, Ray still counts one, and the actors use the CPU."""

import time
from concurrent.futures import ThreadPoolExecutor

import nearwarp
import numpy as np
import pytest
import ray
from nearwarp.ray import ShardedIndex
from numpy.testing import assert_array_equal


@pytest.fixture
def one_gpu():
    ray.init("local", num_cpus=2, num_gpus=1, include_dashboard=False, log_to_driver=False, object_store_memory=1 << 28)
    yield
    ray.shutdown()


@pytest.mark.usefixtures("one_gpu")
def test_an_actor_that_shares_a_gpu_is_killed_during_a_search(tmp_path, base, queries):
    def stall_next_search(shard):
        """Runs in an actor, whose next search then does its work, says so, and never answers."""
        search = shard.index.search

        def stalled(*arguments, **settings):
            search(*arguments, **settings)
            marker.touch()
            time.sleep(600)

        shard.index.search = stalled

    np.save(tmp_path / "base.npy", base)
    marker = tmp_path / "searching"
    sharded = ShardedIndex.build(tmp_path / "base.npy", n_shards=3, actor_options={"num_gpus": 0.25})
    with sharded, ThreadPoolExecutor(1) as caller:
        actors = [replicas[0] for replicas in sharded.actors]
        devices = ray.get([actor.__ray_call__.remote(lambda shard: str(shard.index.device)) for actor in actors])
        assert devices == [str(nearwarp.Device())] * 3
        ray.get(actors[1].__ray_call__.remote(stall_next_search))
        searching = caller.submit(sharded.search, queries, 5)
        while not marker.exists() and not searching.done():
            time.sleep(0.05)
        ray.kill(actors[1])
        assert_array_equal(searching.result(), nearwarp.knn(base, queries, 5))
        assert marker.exists() and sharded.actors[1][0] is not actors[1]
