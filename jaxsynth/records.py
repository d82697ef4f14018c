"""Typed records of arrays, to and from the nested dicts that a model file holds."""

from types import NoneType, UnionType
from typing import Any, TypeVar, Union, get_args, get_origin, get_type_hints

import jax
import numpy as np
from jaxtyping import AbstractArray, Shaped, jaxtyped

from jaxsynth.errors import ModelFileError, listing

T = TypeVar("T")


def present(part: T | None) -> T:
    """A part of a record that other models may lack, and this one cannot."""
    assert part is not None
    return part


def is_record(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, tuple) and hasattr(kind, "_fields")


def choices(hint: Any) -> tuple[Any, ...]:
    """The types that an annotation allows."""
    return get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)


def as_dicts(tree: Any) -> Any:
    """Records become dicts, without their fields that are None."""
    named = tree._asdict() if is_record(type(tree)) else tree
    if not isinstance(named, dict):
        return tree
    return {name: as_dicts(part) for name, part in named.items() if part is not None}


def restored(record: Any, tree: Any, sizes: dict[str, int], place: str) -> Any:
    """A record from nested dicts. Its annotations say which arrays it has, and of what type and shape.

    `sizes` gives the axes whose lengths are known. Any other axis has one length throughout a record.
    """
    if not isinstance(tree, dict):
        raise ModelFileError(f"{place} is one array, where {listing(record._fields)} should be.")
    if unknown := [name for name in tree if name not in record._fields]:
        raise ModelFileError(f"{place} has no place for {listing(unknown)}.")

    parts = {name: tree.get(name) for name in record._fields}
    with jaxtyped("context"):
        known: Any = Shaped[np.ndarray, " ".join(sizes)]
        isinstance(np.broadcast_to(0, tuple(sizes.values())), known)  # A check binds the names.
        for name, hint in get_type_hints(record).items():
            kind, value = choices(hint)[0], parts[name]
            if value is None:
                if NoneType not in choices(hint):
                    raise ModelFileError(f"{place} lacks {name}.")
            elif is_record(kind):
                parts[name] = restored(kind, value, sizes, f"{place}.{name}")
            elif isinstance(kind, type) and issubclass(kind, AbstractArray) and not isinstance(value, kind):
                found = jax.tree.map(lambda x: f"{x.dtype}{list(x.shape)}", value)
                raise ModelFileError(f"{place}.{name} is {found}, which is not {kind.__name__} with {sizes}.")
    return record(**parts)
