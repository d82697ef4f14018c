"""The type checker under which the tests import jaxsynth. It holds every call to its shape annotations."""

import inspect
from functools import cache, wraps
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin

from jax.extend.core import Var
from jaxtyping import AbstractArray


@cache
def _of_any_library(hint):
    """JAX takes NumPy arrays wherever it takes its own, so only the shape and the type of the numbers count."""
    return hint.dtype[Any, hint.dim_str]


def _fits(value, hint):
    options = get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)
    if (value is None and NoneType in options) or isinstance(value, Var):  # A traced program's names fill pytrees too.
        return True
    if get_origin(hint) is tuple and Ellipsis not in get_args(hint) and isinstance(value, tuple):
        return all(map(_fits, value, get_args(hint)))
    arrays = [option for option in options if isinstance(option, type) and issubclass(option, AbstractArray)]
    if not arrays or (not hasattr(value, "shape") and set(options) - {*arrays, NoneType}):
        return True
    return any(isinstance(value, _of_any_library(option)) for option in arrays)


def checked(function):
    signature = inspect.signature(function)

    def check(name, value, hint):
        if not _fits(value, hint):
            raise TypeError(f"{name} is not {hint}")

    @wraps(function)
    def wrapper(*arguments, **keywords):
        for name, value in signature.bind(*arguments, **keywords).arguments.items():
            if signature.parameters[name].kind not in (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD):
                check(name, value, signature.parameters[name].annotation)
        result = function(*arguments, **keywords)
        check("The result", result, signature.return_annotation)
        return result

    return wrapper
