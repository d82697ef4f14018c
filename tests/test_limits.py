"""The memory guards: every kind of limit counts, and under a real one a call is refused or finishes."""

import sys

import pytest

import jaxsynth as js
from jaxsynth import limits
from tests.conftest import finished, python

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="These limits are Linux's.")
MB = 10**6

GROUPS = {
    "version 2": ("0::/job/step", "", "memory.max", "memory.current", "inactive_file", "max"),
    "version 1": (
        "5:cpu:/\n4:memory:/job/step\n0::/",
        "memory",
        "memory.limit_in_bytes",
        "memory.usage_in_bytes",
        "total_inactive_file",
        2**63 - 4096,
    ),
}


@pytest.mark.parametrize("version", GROUPS)
@pytest.mark.parametrize("limited", ["job/step", "job", ""], ids=["own", "above", "container"])
def test_a_control_group_s_limit_counts_without_its_cached_files(version, limited, tmp_path, monkeypatch):
    own, folder, limit, usage, cache, unlimited = GROUPS[version]
    (tmp_path / "own").write_text(own)
    for name in ("job/step", "job", "") if limited else ("",):  # A container sees its own group as the root.
        group = tmp_path / folder / name
        group.mkdir(parents=True, exist_ok=True)
        (group / limit).write_text(f"{100 * MB if name == limited else unlimited}\n")
        (group / usage).write_text(f"{90 * MB}\n")
        (group / "memory.stat").write_text(f"anon {60 * MB}\n{cache} {30 * MB}\n")
    monkeypatch.setattr(limits, "_OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(limits, "_GROUPS", tmp_path)
    limits.check_memory(40 * MB, "This", "")
    with pytest.raises(js.JaxsynthError, match=r"0\.04 GB of memory is free under this container's"):
        limits.check_memory(41 * MB, "This", "")


CAPPED_ARRAY = """
import resource, sys, psutil
from jaxsynth import JaxsynthError, limits

mapped = getattr(psutil.Process().memory_info(), sys.argv[2])
resource.setrlimit(getattr(resource, sys.argv[1]), (mapped + 200_000_000,) * 2)
for size in (150_000_000, 250_000_000):
    try:
        limits.check_memory(size, "This", "")
        print(len(bytes(size)))
    except JaxsynthError as error:
        print(error)
"""


@pytest.mark.parametrize(("kind", "measure", "flag"), [("RLIMIT_AS", "vms", "-v"), ("RLIMIT_DATA", "data", "-d")])
def test_a_process_s_limit_counts(kind, measure, flag):
    fits, refused = finished(python("-c", CAPPED_ARRAY, kind, measure)).splitlines()
    assert fits == "150000000" and "0.20 GB of memory is free" in refused and f"ulimit {flag}" in refused


CAPPED_CALLS = """
import resource, jax, numpy as np, pandas as pd, psutil
import jaxsynth as js

def market(stocks, days):
    few, rng = js.simulated_market(1, days, bars_per_day=1), np.random.default_rng(0)
    names, moves = [f"S{i}" for i in range(stocks)], rng.normal(0, 0.01, (2, days, stocks))
    prices, volumes = (pd.DataFrame(1e3 * np.exp(x.cumsum(0)), few.times, names) for x in moves)
    return js.Market(prices, volumes, few.session)

def outcome(call, *arguments, **options):
    try:
        call(*arguments, **options, progress=False)
        return "done"
    except js.JaxsynthError as error:
        return "refused" if "would take" in str(error) else str(error)

huge, wide, small = market(8000, 300), market(2000, 1000), market(30, 300)
jax.devices()
cap = psutil.Process().memory_info().vms + 2_500_000_000 + 80_000_000 * psutil.cpu_count()
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
"""


@pytest.mark.slow
def test_under_a_cap_a_call_is_refused_or_finishes():
    calls = {
        "js.fit, wide, 'comets-sv'": "refused",
        "js.fit, wide, 'comets'": "refused",
        "js.fit, wide, 'difftime'": "refused",
        "js.fit, huge, 'wavelet-gan'": "refused",
        "js.fit, huge, 'gbm'": "refused",
        "js.fit, small, 'difftime', batch_size=10_000": "refused",
        "js.fit, small, 'comets', batch_size=100_000": "refused",
        "(model := js.fit(wide[:800], 'gbm')).sample, 16, steps=100": "done",
        "model.sample, 20_000, steps=100": "refused",
        "model.sample, 1, steps=5, history=wide, origins=wide.times[-99:], scenario=js.Shock('S0', -0.1)": "refused",
        "js.evaluate, model, wide[800:], train=wide[:800], paths=5000": "refused",
    }
    code = CAPPED_CALLS + "\n".join(f"print(outcome({call}))" for call in calls)
    outcomes = finished(python("-c", code, env={"OPENBLAS_NUM_THREADS": "1"}))
    assert dict(zip(calls, outcomes.splitlines(), strict=True)) == calls
