"""What Ray's cluster has, and how its workers' failures and warnings reach the caller."""

import math
import os
import warnings
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import ray
from ray.exceptions import RayTaskError

from .._warnings import warn


def gpus() -> int:
    """The GPUs in the cluster, which is started here if there is none."""
    if not ray.is_initialized():
        ray.init()
    return int(ray.cluster_resources().get("GPU", 0))


def options_for(actors: int, given: Mapping[str, Any] | None) -> dict[str, Any]:
    """Each actor holds a GPU, unless the cluster has none or the caller says otherwise."""
    if actors < 1:
        raise ValueError("n_shards and replicas must be at least 1")
    is_automatic = "num_gpus" not in (given or {})
    if is_automatic and 0 < gpus() < actors:
        raise ValueError(
            f"{actors} actors need a GPU each, and the cluster has {gpus()}: "
            "ask for fewer, or set `num_gpus` in actor_options"
        )
    if is_automatic and gpus() == 0 and not os.environ.get("NEARWARP_DEVICE"):
        warn(
            'no GPU found in the cluster, so the actors use the CPU; `actor_options={"num_gpus": 0}` asks for that, '
            'and `{"num_gpus": 1}` has an autoscaling cluster start GPU nodes'
        )
    options = {"num_cpus": 0, "num_gpus": min(gpus(), 1), **(given or {})}
    return options if is_automatic or options["num_gpus"] else _on_cpu(options)


def _on_cpu(options: dict[str, Any]) -> dict[str, Any]:
    """Ray hides a node's GPUs from an actor that asks for none, which must then not try to open one."""
    variables = {"NEARWARP_DEVICE": "cpu"}
    if options["num_cpus"]:
        variables["NEARWARP_THREADS"] = str(math.ceil(options["num_cpus"]))
    environment = dict(options.get("runtime_env") or {})
    environment["env_vars"] = variables | environment.get("env_vars", {})
    return options | {"runtime_env": environment}


def restartable(actors: int | None, given: Mapping[str, Any] | None) -> tuple[int, dict[str, Any]]:
    """The number of actors, one for each GPU unless it is given, and options with which Ray repeats lost calls."""
    count = max(gpus(), 1) if actors is None else actors
    return count, {"max_restarts": 3, "max_task_retries": 3, **options_for(count, given)}


class Reply(NamedTuple):
    """A worker's value, with the warnings that it met."""

    value: Any
    messages: list[str]


def reply(work: Callable[[], Any]) -> Reply:
    """Run `work` on a worker, so that `fetch` gives its value and repeats its warnings."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", RuntimeWarning)
        value = work()
    return Reply(value, [str(each.message) for each in caught if each.category is RuntimeWarning])


def fetch(references: Any, timeout: float | None = None) -> Any:
    """As `ray.get`, but a remote exception is raised as itself, and each `Reply` is unpacked."""
    try:
        fetched = ray.get(references, timeout=timeout)
    except RayTaskError as error:
        raise error.cause from None
    return [_unpack(each) for each in fetched] if isinstance(references, list) else _unpack(fetched)


def _unpack(fetched: Any) -> Any:
    if not isinstance(fetched, Reply):
        return fetched
    for message in fetched.messages:
        warn(message)
    return fetched.value
