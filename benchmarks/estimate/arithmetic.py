"""The work that bytes do not show: matrix products, and the machine instructions of Pallas kernels."""

import re
from collections import Counter
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

from jax import lax
from jax.extend.core import jaxprs_in_params

_SHORTEST_LOOP = 20
"""A shorter backward jump is a wait on a barrier."""


class MachineCode(NamedTuple):
    name: str
    registers: int
    spilled_bytes: int
    instructions: int
    in_loop: int
    """How many of them its main loop holds."""


def machine_code(folder: Path) -> list[MachineCode]:
    """From what Mosaic GPU dumped while compiling."""
    found = []
    for file in sorted(folder.glob("*.sass_ctrl")):
        labels, count, longest = {}, 0, 0
        for line in file.read_text().splitlines():
            if label := re.match(r"(\.L_\w+):", line):
                labels[label[1]] = count
            elif re.search(r"/\*[0-9a-f]{4,}\*/\s+(?:@!?\w+ )?[A-Z0-9_]+", line):
                count += 1
                jump = re.search(r"@!?\w+ BRA.*`\((\.L_\w+)\)", line)
                if jump and count - labels.get(jump[1], count) > _SHORTEST_LOOP:
                    longest = max(longest, count - labels[jump[1]])
        log = file.with_suffix(".ptxas").read_text()
        registers, spills = (int(re.search(rf"(\d+) {what}", log)[1]) for what in ("registers", "bytes spill stores"))
        found.append(MachineCode(re.search(r"entry function '(\w+)'", log)[1], registers, spills, count, longest))
    return found


def _operands(equation: Any) -> str:
    if equation.invars[0].aval.dtype.itemsize == 2:
        return "16-bit"
    return "float32" if lax.Precision.HIGHEST in (equation.params["precision"] or ()) else "tf32"


def products(jaxpr: Any) -> Counter[str]:
    """The floating-point operations of a program's products and convolutions on a GPU, by their operands."""
    found: Counter[str] = Counter()
    for equation in jaxpr.eqns:
        name, settings = equation.primitive.name, equation.params
        if name in ("dot_general", "conv_general_dilated"):
            weights, numbers = equation.invars[1].aval.shape, settings["dimension_numbers"]
            summed = numbers[0][1] if name == "dot_general" else numbers.rhs_spec[1:]
            found[_operands(equation)] += 2 * equation.outvars[0].aval.size * prod(weights[axis] for axis in summed)
        elif "mesh" not in settings and "meshes" not in settings:  # A kernel is charged by its instructions.
            inner = list(jaxprs_in_params(settings))
            for part in inner[-1:] if name == "cond" else inner:  # The last branch is that of every platform but a CPU.
                found.update({kind: count * settings.get("length", 1) for kind, count in products(part).items()})
    return found
