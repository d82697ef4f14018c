"""Refusing at once what cannot fit."""

import psutil

from jaxsynth.errors import JaxsynthError


def check_memory(size: int, what: str, remedy: str) -> None:
    """Refuse at once what the host cannot hold."""
    free = psutil.virtual_memory().available
    if size > free:
        raise JaxsynthError(
            f"{what} would take {size / 1e9:,.1f} GB, and {free / 1e9:,.1f} GB of memory is free. {remedy}"
        )
