"""The manual's examples run."""

import re
from pathlib import Path

import numpy as np
import pytest

import jaxsynth as js
from tests.conftest import QUICK, long_table

ROOT = Path(__file__).parents[1]


PAGES = [page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if "```python" in page.read_text()]
# The manual's sizes are for real work, so the tests shrink them, and fit briefly.
SMALLER = {"1_000_000": "200", "days=200": "days=4", "range(300)": "range(30)", "10_000": "20"}
SMALLER["train=train).save"] = "train=train, thorough=False).save"
FITTED = {"diffusion.md": "difftime", "wavelets.md": "wavelet-gan", "style-transfer.md": "style-transfer"}
QUICK_PAGES = ("data.md", "histories.md", "files.md", "functional.md", "sampling.md")


@pytest.mark.parametrize(
    ("page", "name"),
    [
        pytest.param(
            page,
            FITTED.get(page.name, "comets-sv"),
            marks=[] if page.name in QUICK_PAGES else [pytest.mark.slow],
            id=page.name,
        )
        for page in PAGES
    ],
)
def test_examples_run(page, name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    market, fit = js.simulated_market(4, days=20, bars_per_day=130), js.fit
    table = long_table(market).replace(dict(zip(market.symbols, ["KO", "PEP", "XOM", "CVX"], strict=True)))
    table.to_parquet("prices.parquet")
    table.to_parquet("minutes.parquet")
    js.simulated_market(1, days=300, bars_per_day=1).prices.to_csv("daily.csv")

    def quickly(data, model="comets-sv", **options):
        return fit(data, model, **options | QUICK.get(model, {}))

    monkeypatch.setattr(js, "fit", quickly, raising=False)
    code = "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
    for large, small in SMALLER.items():
        code = code.replace(large, small)
    names = {"__name__": __name__}
    exec(code, names)
    results = [x for x in names.values() if isinstance(x, js.Paths | js.Market)]
    assert results and all(np.nanmin(x.prices) > 0 for x in results)
    if page.name == "examples.md":
        assert 0 < names["value_at_risk"] < names["shortfall"] and names["risk"]["learned"] < names["risk"]["none"]
