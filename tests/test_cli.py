import json
import sys

import numpy as np
import pandas as pd
import pytest

import jaxsynth as js
from jaxsynth.cli import main
from tests.conftest import finished, fitted, long_table, python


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


def test_inspect_fit_sample_evaluate(run, market, tmp_path):
    assert "130 3-minute bars a day" in run("inspect data.csv")
    run("fit data.csv -o a.model --model bootstrap --until 2024-01-22 --option length=25")
    model = js.load("a.model")
    assert model.training_range[1] == pd.Timestamp("2024-01-19 15:57") and model.method.length == 25
    run("sample a.model -o a.parquet --paths 3 --days 2 --seed 5 --history data.csv --drift 0.1")
    want = model.sample(3, days=2, seed=5, history=market, drift=0.1)
    np.testing.assert_array_equal(pd.read_parquet("a.parquet").close, want.prices.ravel())
    assert "near-copies of the training data" in run("evaluate a.model data.csv -o a.json")
    assert json.loads((tmp_path / "a.json").read_text())["test"][0] == "2024-01-22 09:30:00"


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
        ("fit gbm.model -o a.model", "Cannot read gbm.model"),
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


def test_demo(run, tmp_path):
    assert "simulated" in run("demo --steps 20 --stocks 2")
    made = {file.name: file.read_bytes()[:4] for file in (tmp_path / "jaxsynth-demo").iterdir()}
    assert made == {
        "simulated.model": b"PK\3\4",
        "paths.parquet": b"PAR1",
        "paths.png": b"\x89PNG",
        "report.html": b"<!do",
    }
