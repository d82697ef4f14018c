"""How far a result is from its reference, and whether that is too far."""

from collections.abc import Mapping

import numpy as np

from benchmarks.accept.task import Result, Status

Arrays = Mapping[str, np.ndarray]


def compare(got: Arrays, want: Arrays, tolerance: float) -> Result:
    """An array's error is the root mean square of its differences, over the reference's standard deviation."""
    if set(got) != set(want) or not want:
        return Result(Status.FAILED, f"It gave {sorted(got)}, and the reference gave {sorted(want)}.")
    errors = {}
    for name in want:
        ours, reference = np.asarray(got[name], np.float64), np.asarray(want[name], np.float64)
        if ours.shape != reference.shape:
            return Result(Status.FAILED, f"The shape of {name} is {ours.shape}, and should be {reference.shape}.")
        for source, values in (("the reference", reference), ("the result", ours)):
            if not (values.size and np.isfinite(values).all()):
                return Result(Status.FAILED, f"In {source}, {name} is empty or not finite.")
        errors[name] = float(np.sqrt(np.mean((ours - reference) ** 2)) / (reference.std() or 1))
    worst = max(errors, key=errors.__getitem__)
    return Result(
        Status.PASSED if errors[worst] <= tolerance else Status.FAILED,
        f"error {errors[worst]:.1e} in {worst}, limit {tolerance:.0e}",
        {"error": errors[worst], "errors": errors, "tolerance": tolerance},
    )
