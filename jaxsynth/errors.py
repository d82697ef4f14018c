"""Errors whose message is meant for the user. The command line prints them without a traceback."""

from collections.abc import Iterable, Sequence
from numbers import Integral


class JaxsynthError(ValueError):
    """A request that cannot be served. The message says why."""


class DataError(JaxsynthError):
    """Market data that cannot be read or used."""


class ModelFileError(JaxsynthError):
    """A saved model or checkpoint that cannot be opened."""


class TrainingError(JaxsynthError):
    """Training that cannot produce a usable model."""


class NotOfferedError(JaxsynthError, AttributeError):
    """A call that only another kind of model has. `hasattr` says no to it."""


def whole_number(name: str, value: object, least: int = 1, most: int | None = None) -> int:
    """Return `value` as an int, or refuse it by name."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise JaxsynthError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    if most is not None and int(value) > most:
        raise JaxsynthError(f"{name} can be at most {most:,}, not {int(value):,}.")
    return int(value)


def one_of(name: str, value: object, choices: Sequence[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise JaxsynthError(f"{name} must be one of {listing(choices)}; not {value!r}.")


def listing(items: Iterable[object], most: int = 8) -> str:
    """The first few items, for a message."""
    names = [str(item) for item in items]
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")
