"""The kernels that a compiled GPU program launches, and the bytes that each reads and writes."""

import re
from collections.abc import Iterator
from math import prod
from typing import NamedTuple

_FREE = {"parameter", "constant", "tuple", "get-tuple-element", "bitcast", "opt-barrier", "after-all", "add-dependency"}
_PARTIAL_READS = ("slice", "dynamic-slice", "gather")
_INSTRUCTION = re.compile(r"\s*(?:ROOT )?(%\S+) = (\(.*?\)|\S+) ([\w-]+)\((.*?)\)(,.*)?$")


class UnknownLength(ValueError):
    """A loop whose length the compiler cannot see. A GPU would stop for the host at every turn."""


class Launch(NamedTuple):
    name: str
    shape: str
    times: int
    bytes_each: int


class Operation(NamedTuple):
    name: str
    shape: str
    code: str
    operands: list[str]
    attributes: str

    def calls(self, key: str) -> str:
        return re.search(rf"{key}=(%[\w.-]+)", self.attributes)[1]


Computation = dict[str, Operation]


def _size(shape: str) -> int:
    arrays = re.findall(r"(?:pred|[a-z]+(\d+)\w*)\[([\d,]*)\]", shape)
    return sum(int(bits or 8) // 8 * prod(int(n) for n in lengths.split(",") if n) for bits, lengths in arrays)


def _parsed(hlo: str) -> dict[str, Computation]:
    computations: dict[str, Computation] = {}
    for line in hlo.splitlines():
        if head := re.match(r"(ENTRY )?(%\S+) \(.*\{$", line):
            current = computations["entry" if head[1] else head[2]] = {}
        elif computations and (found := _INSTRUCTION.match(line)):
            name, shape, code, inside, rest = found.groups()
            current[name] = Operation(name, shape, code, re.findall(r"%[\w.-]+", inside), rest or "")
    return computations


def _fusion_bytes(fusion: Computation) -> int:
    """A slice reads only itself, and an update in place touches only the update."""
    updates = {"dynamic-update-slice": 1, "scatter": 2}  # Which operand is the update.

    def read(value: Operation) -> int:
        total = 0
        for user in (other for other in fusion.values() if value.name in other.operands):
            first = user.operands[0] == value.name
            if user.code == "bitcast":
                total += read(user)
            elif not (first and user.code in updates):
                total += _size((user if first and user.code in _PARTIAL_READS else value).shape)
        return min(total, _size(value.shape))

    in_place = [other for other in fusion.values() if other.code in updates]
    untouched = sum(_size(x.shape) - _size(fusion[x.operands[updates[x.code]]].shape) for x in in_place)
    *_, root = fusion.values()
    return sum(read(x) for x in fusion.values() if x.code == "parameter") + max(_size(root.shape) - untouched, 0)


def launches(hlo: str) -> list[Launch]:
    """From an optimised program's text. Hits in the L2 cache count as traffic, as does all of a kernel's operand."""
    computations = _parsed(hlo)

    def within(name: str, times: int) -> Iterator[Launch]:
        operations = computations[name]
        for step in operations.values():
            if step.code == "while":
                if not (known := re.search(r'"known_trip_count":\{"n":"(\d+)"', step.attributes)):
                    raise UnknownLength(f"{step.name} loops an unknown number of times.")
                yield from within(step.calls("body"), times * int(known[1]))
            elif step.code == "call":
                yield from within(step.calls("to_apply"), times)
            elif step.code == "conditional":
                names = [name for name in re.findall(r"%[\w.-]+", step.attributes) if name in computations]
                yield from max((list(within(name, times)) for name in names), key=total_bytes)
            elif step.code in ("fusion", "fusion-start"):
                yield Launch(step.name, step.shape, times, _fusion_bytes(computations[step.calls("calls")]))
            elif step.code not in _FREE and not step.code.endswith("-done") and "AllocateBuffer" not in step.attributes:
                moved = _size(step.shape) + sum(_size(operations[name].shape) for name in step.operands)
                yield Launch(
                    "Pallas kernel" if "mosaic_gpu" in step.attributes else step.name, step.shape, times, moved
                )

    return list(within("entry", 1))


def total_bytes(found: list[Launch]) -> int:
    return sum(launch.times * launch.bytes_each for launch in found)
