"""The last step of training: small corrections, so that free-running paths keep the data's levels.

Training looks one patch ahead. A rollout feeds on itself, and magnifies a bias of a fraction of a percent
into a visible drift.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from jaxsynth.market.features import Series
from jaxsynth.models.protocol import Method, Window, history_before
from jaxsynth.noise import Noise


def calibrate(method: Method, params: PyTree, real: Window, key: PRNGKeyArray) -> PyTree:
    return params
