"""Warnings, which point at the line of the user's program that led to them."""

import sys
import warnings
from types import FrameType


def warn(message: str) -> None:
    """Issue a RuntimeWarning from the nearest caller outside this package."""
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame is not None and frame.f_globals.get("__package__", "") in ("nearwarp", "nearwarp.ray"):
        frame = frame.f_back
        level += 1
    warnings.warn(message, RuntimeWarning, stacklevel=level)
