"""The kinds of model that `fit` and `load` know, by name."""

from typing import NamedTuple

from jaxsynth.engine.model import Model
from jaxsynth.errors import JaxsynthError, listing
from jaxsynth.protocol import Method


class Kind(NamedTuple):
    method: type[Method]
    model: type[Model]
    """What `fit` and `load` return."""


_KINDS: dict[str, Kind] = {}


def register(method: type[Method], model: type[Model] = Model) -> type[Method]:
    """Make a method known to `fit` and `load`. Usable as a class decorator. `model` may add calls of its own."""
    _KINDS[method.name] = Kind(method, model)
    return method


def find(name: str) -> Kind:
    if name not in _KINDS:
        raise JaxsynthError(f"Unknown model {name!r}. The models are {listing(_KINDS, 20)}.")
    return _KINDS[name]
