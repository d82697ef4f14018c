import json
import os
import shutil
import sys

import numpy as np
import pandas as pd
import pytest

import jaxsynth as js
from jaxsynth.cli import main
from tests.conftest import QUICK, finished, fitted, long_table, python


@pytest.fixture
def run(tmp_path, monkeypatch, capsys, market):
    """Run a command line in a folder that holds data.csv and gbm.model; give its output, or its error."""
    monkeypatch.chdir(tmp_path)
    long_table(market).to_csv("data.csv", index=False)
    fitted("gbm").save("gbm.model")

    def run(line, fails=False):
        monkeypatch.setattr(sys, "argv", ["jaxsynth", *line.split()])
        with pytest.raises(SystemExit) as stop:
            main()
        assert bool(stop.value.code) == fails, stop.value.code
        return stop.value.code if fails else capsys.readouterr().out

    return run


def test_help_loads_no_heavy_library():
    code = "import sys, jaxsynth.cli; print(sorted({'jax', 'pandas', 'numpy'} & set(sys.modules)))"
    assert finished(python("-c", code)).strip() == "[]"


@pytest.mark.parametrize("command", ["demo", "inspect", "fit", "update", "guide", "sample", "evaluate"])
def test_each_command_has_help(run, command):
    assert "--help" in run(f"{command} --help")


def test_a_missing_option_is_a_usage_error(run, capsys):
    assert run("fit data.csv", fails=True) == 2
    assert "Missing option '--output'" in capsys.readouterr().err


def test_inspect_fit_sample_evaluate(run, market, tmp_path):
    assert "130 3-minute bars a day" in run("inspect data.csv")
    run("fit data.csv -o a.model --model bootstrap --until 2024-01-22 --option length=25")
    model = js.load("a.model")
    assert model.training_range[1] == pd.Timestamp("2024-01-19 15:57") and model.method.length == 25
    run("sample a.model -o a.parquet --paths 3 --days 2 --seed 5 --history data.csv --drift 0.1")
    want = model.sample(3, days=2, seed=5, history=market, drift=0.1)
    np.testing.assert_array_equal(pd.read_parquet("a.parquet").close, want.prices.ravel())
    assert "near-copies of the training data" in run("evaluate a.model data.csv -o a.json --quick")
    assert json.loads((tmp_path / "a.json").read_text())["test"][0] == "2024-01-22 09:30:00"


@pytest.mark.parametrize(
    ("given", "options"),
    [
        ("", {}),
        ("--drift 0", {"drift": 0}),
        ("--rate 0.5", {"rate": 0.5}),
        ("--rate SIM_OIL1=2", {"rate": [0, 0, 2, 0]}),
    ],
)
def test_rate_and_drift(run, given, options):
    run(f"sample gbm.model -o a.parquet --paths 2 --steps 50 {given}")
    want = fitted("gbm").sample(2, steps=50, **options)
    np.testing.assert_array_equal(pd.read_parquet("a.parquet").close, want.prices.ravel())


def test_update_carries_a_model_on_and_may_replace_it(run, market):
    run("fit data.csv -o a.model --model gbm --until 2024-01-22")
    run("fit data.csv -o kept.model --model gbm --until 2024-01-22 --keep-history")
    assert len(js.load("a.model").history) == 1 < len(js.load("kept.model").history)
    long_table(market.split("2024-01-22")[1]).to_csv("new.csv", index=False)
    assert "would replace the input" in run("update a.model new.csv -o new.csv --overwrite", fails=True)
    assert "start after 2024-01-26 15:57" in run("update a.model new.csv -o a.model --overwrite")
    got, want = js.load("a.model").sample(2, days=1), js.load("kept.model").sample(2, days=1, history=market)
    np.testing.assert_allclose(got.prices, want.prices, rtol=2e-4)


def test_scenarios_and_reading_options(run, market):
    a, b = market.symbols[:2]
    run(
        f"sample gbm.model -o a.parquet --paths 2 --steps 50 --shock {a},-0.05,10,5 "
        f"--correlation {a},{b},-0.5 --volatility 2,{b}"
    )
    scenario = [js.Shock(a, -0.05, start=10, steps=5), js.Correlation(a, b, -0.5), js.Volatility(2, b)]
    want = fitted("gbm").sample(2, steps=50, scenario=scenario)
    np.testing.assert_array_equal(pd.read_parquet("a.parquet").close, want.prices.ravel())
    assert "4 30-minute bars a day, 10:00 to 11:30" in run("inspect data.csv --bar 30min --hours 10:00-12:00")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["difftime"])
def test_guide(run, name):
    for kind in (name, "comets-sv"):
        fitted(kind).save(kind)
    assert "weight -0.3" in run("guide difftime comets-sv data.csv -o guided --weight -0.3 --no-tune")
    run("sample guided -o a.csv --paths 2 --steps 30")
    assert js.load("guided").name == "difftime-guided" and len(pd.read_csv("a.csv")) == 2 * 30 * 4


@pytest.mark.slow
@pytest.mark.parametrize("name", ["style-transfer"])
def test_fit_with_content(run, market, name):
    options = " ".join(f"--option {option}={value}" for option, value in QUICK[name].items())
    run(f"fit data.csv -o a.model --model {name} --content data.csv --symbols {market.symbols[0]} {options}")
    got, want = js.load("a.model"), fitted(name)
    assert got.method == want.method and got.symbols == want.symbols
    assert got.weights.params.size == pytest.approx(float(want.weights.params.size), rel=0.01)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit nothing.csv -o a.model", "No such file: nothing.csv"),
        ("fit data.csv -o gbm.model", "gbm.model exists"),
        ("fit data.csv -o no/a.model", "folder no does not exist"),
        ("fit data.csv -o a.model --until 2001-01-01", "data.csv has 0 bars"),
        ("fit data.csv -o a.model --until soon", "Cannot read 'soon'"),
        ("fit data.csv -o a.model --model gbm --steps 5", "gbm has no option steps"),
        ("fit data.csv -o a.model --symbols KO", "data.csv lacks KO"),
        ("fit gbm.model -o a.model", "gbm.model is not utf-8 text"),
        ("fit data.csv -o a.model --model style-transfer", "--content"),
        ("fit data.csv -o a.model --model difftime --option whiten=maybe", "true or false"),
        ("inspect data.csv --bar 1month", "bar must be"),
        ("inspect data.csv --columns price=Last", "no column Last"),
        ("guide gbm.model gbm.model data.csv -o a.model", "Only an unguided difftime"),
        ("sample gbm.model -o a.csv --paths 1 --days 1 --shock KO", "--shock takes SYMBOL,SIZE"),
        ("sample gbm.model -o a.csv --paths 1 --days 1 --correlation A,B,2", "between -1 and 1"),
        ("sample data.csv -o a.csv --paths 1 --days 1", "data.csv is not a jaxsynth model"),
        ("sample gbm.model -o a.txt --paths 1 --days 1", "format of a.txt"),
        ("sample gbm.model -o a.csv --paths 0 --days 1", "number of paths"),
        ("sample gbm.model -o a.csv --paths 1", "days or as steps"),
        ("sample gbm.model -o a.csv --paths 1 --days 1 --processes 2", "--coordinator"),
        ("evaluate gbm.model data.csv -o a.html", "Fit with --until"),
    ],
)
def test_bad_input_gets_one_message_and_leaves_nothing(run, tmp_path, line, message):
    error = run(line, fails=True)
    assert message in error and "\n" not in error
    assert sorted(file.name for file in tmp_path.iterdir()) == ["data.csv", "gbm.model"]


@pytest.mark.parametrize(
    "line",
    [
        "fit data.csv -o data.csv",
        "fit data.csv -o folder/../data.csv",
        "fit data.csv -o ~/data.csv",
        "fit soft.csv -o data.csv",
        "fit data.csv -o soft.csv",
        "fit data.csv -o hard.csv",
        "fit folder -o folder/KO.csv",
        "fit fol*/*.csv -o folder/KO.csv",
        "fit data.csv --model style-transfer --content folder -o folder/KO.csv",
        "guide gbm.model model.json data.csv -o gbm.model",
        "guide gbm.model model.json data.csv -o model.json",
        "guide gbm.model model.json data.csv -o data.csv",
        "sample gbm.model --paths 1 --steps 1 --history soft.csv -o data.csv",
        "sample gbm.model --paths 1 --steps 1 --history . -o data.csv",
        "sample gbm.model --paths 1 --steps 1 --history parts.csv/part-0000000000.csv -o parts.csv",
        "sample gbm.model --paths 1 --steps 1 --history KO_message_1.csv -o KO_orderbook_1.csv",
        "sample model.csv --paths 1 --steps 1 -o model.csv",
        "evaluate model.json data.csv -o model.json",
        "evaluate gbm.model data.csv --beside model.json -o model.json",
    ],
)
def test_no_command_replaces_its_input(run, tmp_path, monkeypatch, line):
    monkeypatch.setenv("HOME", str(tmp_path))
    tables = "folder/KO.csv", "parts.csv/part-0000000000.csv", "KO_message_1.csv", "KO_orderbook_1.csv"
    copies = {"data.csv": tables, "gbm.model": ("model.json", "model.csv")}
    for original, name in ((original, name) for original, names in copies.items() for name in names):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        shutil.copy(original, name)
    os.symlink("data.csv", "soft.csv")
    os.link("data.csv", "hard.csv")
    before = {file: file.stat().st_ino for file in tmp_path.rglob("*")}
    assert "would replace the input" in run(f"{line} --overwrite", fails=True)
    assert {file: file.stat().st_ino for file in tmp_path.rglob("*")} == before


def test_a_model_beside_its_data_can_be_replaced(run):
    run("fit . -o gbm.model --model bootstrap --overwrite")
    assert js.load("gbm.model").name == "bootstrap"


@pytest.mark.slow
def test_demo(run, tmp_path):
    assert "simulated" in run("demo --steps 20 --stocks 2")
    made = {file.name: file.read_bytes()[:4] for file in (tmp_path / "jaxsynth-demo").iterdir()}
    assert made == {
        "simulated.model": b"PK\3\4",
        "paths.parquet": b"PAR1",
        "paths.png": b"\x89PNG",
        "report.html": b"<!do",
    }
