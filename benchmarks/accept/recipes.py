"""The nine models that are checked. Each is fitted briefly, since the checks need lively weights and not good ones."""

from typing import Any, NamedTuple


class Recipe(NamedTuple):
    options: dict[str, Any]
    """The keywords of `jaxsynth.fit`."""
    stocks: int = 30
    paths: int = 200
    """The paths in a check. This fills most of an accelerator's smallest chunk, and leaves a part of it empty."""
    least_tolerance: float = 0
    """For a model that magnifies rounding errors."""

    @property
    def trained(self) -> bool:
        return "steps" in self.options


GUIDED = "difftime-guided"
GUIDED_PARTS = ("difftime", "comets-sv")
"""The guided model is not fitted. It is this diffusion with this critic."""

RECIPES = {
    # These two keep their real sizes, so that the fused kernels are the ones that users get.
    "comets-sv": Recipe({"steps": 5}),
    "comets": Recipe({"steps": 1, "batch_size": 2}),
    "garch": Recipe({}),
    "bootstrap": Recipe({}),
    "gbm": Recipe({}),
    "difftime": Recipe(
        {"steps": 20, "window": 32, "patch": 8, "width": 16, "layers": 1, "sampling_steps": 5, "batch_size": 4},
        paths=12,
    ),
    GUIDED: Recipe({}, paths=12),
    # Each window is the end of an optimisation, whose steps follow the sign of even the smallest gradient.
    "style-transfer": Recipe(
        {"steps": 20, "window": 64, "overlap": 8, "transfer_steps": 8, "batch_size": 16},
        stocks=1,
        paths=12,
        least_tolerance=0.05,
    ),
    "wavelet-gan": Recipe({"steps": 2, "window": 56, "windows": 2, "width": 4, "batch_size": 4}, stocks=2, paths=12),
}
"""The most important come first."""
