"""What Ray's cluster has, and how its failures reach the caller."""

from collections.abc import Mapping
from typing import Any

import ray
from ray.exceptions import RayTaskError


def gpus() -> int:
    """The GPUs in the cluster, which is started here if there is none."""
    if not ray.is_initialized():
        ray.init()
    return int(ray.cluster_resources().get("GPU", 0))


def options_for(actors: int, given: Mapping[str, Any] | None) -> dict[str, Any]:
    """Each actor holds a GPU, unless the cluster has none or the caller says otherwise."""
    if actors < 1:
        raise ValueError("n_shards and replicas must be at least 1")
    if 0 < gpus() < actors and "num_gpus" not in (given or {}):
        raise ValueError(
            f"{actors} actors need a GPU each, and the cluster has {gpus()}: "
            "ask for fewer, or set `num_gpus` in actor_options"
        )
    return {"num_cpus": 0, "num_gpus": min(gpus(), 1), **(given or {})}


def fetch(references: Any, timeout: float | None = None) -> Any:
    """As `ray.get`, but a remote exception is raised as itself."""
    try:
        return ray.get(references, timeout=timeout)
    except RayTaskError as error:
        raise error.cause from None
