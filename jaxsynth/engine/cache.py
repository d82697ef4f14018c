"""JAX's persistent compilation cache, so that a second run starts fast."""

import contextlib
import os
from functools import cache

import jax
from jax.experimental.compilation_cache import compilation_cache

_MOST_BYTES = 1 << 30


@cache
def enable() -> None:
    """Use the user's cache folder, unless JAX's cache is already set up or switched off."""
    settings = jax.config.values
    if settings["jax_compilation_cache_dir"] or not settings["jax_enable_compilation_cache"]:
        return
    import platformdirs

    folder = platformdirs.user_cache_path("jaxsynth")
    with contextlib.suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if os.access(folder, os.W_OK):
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_compilation_cache_max_size", _MOST_BYTES)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)
        compilation_cache.reset_cache()
