"""Devices, and the choice of one for a call."""

import functools
import os
import sys
from typing import Any, TypeAlias

from . import _native
from ._warnings import warn


class Device:
    """A GPU, or the emulator, which runs the same kernels on the CPU and is for tests and small data.

    Wherever a device is taken, its name or a `torch.device` will do too.
    """

    def __init__(self, name: str = "auto", *, memory_limit: int | None = None) -> None:
        """Open `auto`, `emulator` or `cuda:N`, to allocate at most `memory_limit` bytes.

        `auto` obeys NEARWARP_DEVICE, and else takes the first GPU. With no GPU it gives the emulator, and warns.
        """
        self._native = _native.Device(name, memory_limit)
        self._memory_limit = memory_limit
        self.name: str
        """The card's name, or `emulator`."""
        self.ordinal: int | None
        """The GPU's number; None for the emulator."""
        self.memory: int
        """Its memory, in bytes."""
        self.name, self.ordinal, self.memory = self._native.info()
        if name == "auto" and self.ordinal is None and os.environ.get("NEARWARP_DEVICE") != "emulator":
            warn("no GPU found: using the emulator, which is for small data only")

    @property
    def memory_in_use(self) -> int:
        """The bytes that nearwarp holds through this object, scratch included."""
        return self._native.memory_in_use()

    def release_scratch(self) -> None:
        """Give back to the driver the memory that is kept for reuse, such as scratch and filters' copies of rows."""
        self._native.release_scratch()

    def __str__(self) -> str:
        return "emulator" if self.ordinal is None else f"cuda:{self.ordinal}"

    def __repr__(self) -> str:
        return f"Device('{self}')"

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial(Device, memory_limit=self._memory_limit), (str(self),)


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
