"""The manual's examples run."""

import re
from pathlib import Path

import pytest

from tests.conftest import long_table

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize("page", ["README.md", "docs/sampling.md", "docs/functional.md"])
def test_examples_run(page, tmp_path, monkeypatch, market):
    monkeypatch.chdir(tmp_path)
    long_table(market).to_parquet("prices.parquet")
    code = "\n".join(re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL))
    # The README's sizes are for real work.
    code = code.replace("1_000_000", "100").replace('"comets-sv"', '"gbm"')
    names = {"__name__": __name__}
    exec(code, names)
    assert (names["paths"].prices > 0).all()
