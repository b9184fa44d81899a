"""Devices, and the choice of one for a call."""

import functools
import sys
from typing import Any, TypeAlias

from . import _native


class Device:
    """A GPU, the CPU, or the emulator, which runs the GPU's kernels very slowly and is for testing them.

    Wherever a device is taken, its name or a `torch.device` will do too.
    """

    def __init__(self, name: str = "auto", *, memory_limit: int | None = None, threads: int | None = None) -> None:
        """Open `auto`, `cpu`, `emulator` or `cuda:N`, to allocate at most `memory_limit` bytes.

        `auto` obeys NEARWARP_DEVICE, and else takes the first GPU, or with none, the CPU. That works on at most
        `threads`, which is by default NEARWARP_THREADS or else one for each core.
        """
        self._native = _native.Device(name, memory_limit, threads)
        self._options: dict[str, Any] = {"memory_limit": memory_limit, "threads": threads}
        self.name: str
        """The card's name, `cpu` or `emulator`."""
        self.ordinal: int | None
        """The GPU's number; None for the CPU and the emulator."""
        self.memory: int
        """Its memory, in bytes."""
        self.threads: int | None
        """How many threads the CPU works on; None for a GPU and the emulator."""
        self.architecture: str
        """The kernels in use, such as `sm_90a` or `avx2`."""
        self.name, self.ordinal, self.memory, self.threads, self.architecture = self._native.info()

    @property
    def memory_in_use(self) -> int:
        """The bytes that nearwarp holds through this object, scratch included."""
        return self._native.memory_in_use()

    def release_scratch(self) -> None:
        """Give back to the driver the memory that is kept for reuse, such as scratch and filters' copies of rows."""
        self._native.release_scratch()

    def __str__(self) -> str:
        return self.name if self.ordinal is None else f"cuda:{self.ordinal}"

    def __repr__(self) -> str:
        return f"Device('{self}')"

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial(Device, **self._options), (str(self),)


DeviceLike: TypeAlias = Device | str | None

_opened: dict[str, Device] = {}


def resolve(device: DeviceLike, *tensors: _native.Tensor | None) -> Device:
    """The device that was asked for, or else that of the first tensor on a GPU, or else the automatic one."""
    if isinstance(device, Device):
        return device
    if device is None:
        device = next((f"cuda:{each.gpu}" for each in tensors if each is not None and each.gpu is not None), "auto")
    name = str(device)
    if name == "cuda" and not isinstance(device, str) and "torch" in sys.modules:
        # A `torch.device` with no index means PyTorch's current GPU.
        name = f"cuda:{sys.modules['torch'].cuda.current_device()}"
    if name not in _opened:
        opened = Device(name)
        _opened[name] = _opened.setdefault(str(opened), opened)
    return _opened[name]
