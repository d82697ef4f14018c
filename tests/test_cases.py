"""Files in the layouts of real downloads, with made-up numbers, give the readings in `expected.json`."""

import json
from pathlib import Path

import pandas as pd
import pytest

import jaxsynth as js

CASES = Path(__file__).parent / "fixtures" / "cases"
EXPECTED = json.loads((CASES / "expected.json").read_text())


@pytest.mark.parametrize("name", [name for name, case in EXPECTED.items() if "refusal" in case])
def test_a_file_that_cannot_be_read_as_it_is_gets_the_remedy(name):
    with pytest.raises(js.DataError, match=EXPECTED[name]["refusal"]):
        js.read(CASES / name)


@pytest.mark.parametrize("name", [name for name, case in EXPECTED.items() if "first_close" in case])
def test_a_file_gives_its_right_reading(name):
    case = EXPECTED[name]
    market = js.read(CASES / name, **case.get("options", {}))
    assert market.symbols == case["symbols"]
    prices = market.prices.iloc[:, 0].dropna()
    assert (prices.index[0], len(prices)) == (pd.Timestamp(case["first_time"]), case["bars"])
    assert (prices.iloc[0], prices.iloc[-1]) == (case["first_close"], case["last_close"])
    assert (None if market.volumes is None else market.volumes.iloc[0, 0]) == case["first_volume"]
    assert case.get("repairs", {}).items() <= {repair.kind: repair.number for repair in market.repairs}.items()
