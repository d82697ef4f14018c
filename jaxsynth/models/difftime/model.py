"""The calls that only a diffusion model has."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from numbers import Real
from typing import Any, ClassVar, Literal, Unpack

import numpy as np
import pandas as pd
from jaxtyping import Array
from numpy.typing import ArrayLike

from jaxsynth.engine.model import Model
from jaxsynth.engine.sample.consume import Traced
from jaxsynth.engine.sample.request import Options
from jaxsynth.errors import JaxsynthError
from jaxsynth.io.market import Market, Source
from jaxsynth.io.paths import Paths
from jaxsynth.market.paths import Path
from jaxsynth.models.difftime import constraints
from jaxsynth.models.difftime.guidance import ONLY_UNGUIDED, Guidance, guided
from jaxsynth.models.difftime.method import DiffTime


class DiffusionModel(Model):
    """What `fit` and `load` return for difftime, guided or not."""

    own_calls: ClassVar[Mapping[str, str]] = {
        "guided": ONLY_UNGUIDED,
        "guidance": "Only a difftime model can have guidance",
        "windows": "Constrained windows need a difftime model",
    }
    method: DiffTime

    def guided(
        self,
        gan: Model,
        *,
        train: Market | Source,
        weight: float | None = None,
        mode: Literal["denoised", "noisy"] = "denoised",
        tune: bool = True,
        seed: int = 0,
    ) -> "DiffusionModel":
        """This diffusion model, steered by a GAN's critic. The diffusion is not trained again.

        Args:
            gan: A `comets-sv` or `comets` model of the same symbols.
            train: The training data.
            weight: About the root mean square push on each standardised value. The default is chosen on the
                windows that training held out. A negative weight, such as -0.3, gives counterfactuals.
            mode: Whether the critic scores the estimate of the clean window or, as published, the noisy one.
            tune: First fit a copy of the critic's correlation head to this diffusion's samples.
            seed: For the tuning.
        """
        return DiffusionModel(*guided(self, gan, train, weight, mode, tune, seed).parts())

    @property
    def guidance(self) -> Guidance | None:
        """A guided model's weight, and the errors of the weights that were tried."""
        guide = self.weights.params.guide
        return None if guide is None else Guidance.of(guide)

    def windows(
        self,
        paths: int,
        *,
        trend: Mapping[str, ArrayLike] | pd.DataFrame | None = None,
        fixed: Mapping[str, Mapping[int, float]] | None = None,
        penalty: Callable[[Path], Array] | None = None,
        strength: float = 1.0,
        sampler: str | None = None,
        sampling_steps: int | None = None,
        **options: Unpack[Options],
    ) -> Paths:
        """Single windows of a diffusion model, under constraints.

        Args:
            trend: For some symbols, a price at each bar. A path's log prices get the same best cubic.
            fixed: For some symbols, `{bar: price}`. These hold exactly.
            penalty: A differentiable number for one path, which sampling lowers.
            strength: Paths are drawn roughly from the model's density times `exp(-strength * penalty)`.
            sampler: In place of the model's: "ddpm", "ddpm-posterior" or "ddim".
            sampling_steps: In place of the model's: up to 50.
        """
        if odd := [name for name in ("days", "steps", "scenario", "drift", "rate") if name in options]:
            raise JaxsynthError(
                f"windows makes {self.method.window} bars under its own constraints, and takes no {odd[0]}."
            )
        if not isinstance(strength, Real) or not 0 <= float(strength) < np.inf:
            raise JaxsynthError(f"strength must be a number of at least 0, not {strength!r}.")
        changes: dict[str, Any] = {"sampler": sampler, "sampling_steps": sampling_steps}
        method = replace(self.method, **{name: value for name, value in changes.items() if value is not None})
        job = self.planner.job(paths, {**options, "steps": method.window, "precision": "float32"})
        known = constraints.equations(trend, fixed, self.symbols, method.window, method.layout.returns)
        traced = None if penalty is None else Traced.of(penalty, job.example(method.window))
        if traced and getattr(traced.result, "shape", None) != ():
            raise JaxsynthError("penalty must return one number for a path.")
        return constraints.constrained(job, method, known, traced, strength)
