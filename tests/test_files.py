"""Paths on disk: complete or absent, never overwritten unasked, and resumable."""

import errno

import numpy as np
import pandas as pd
import pytest
import xarray

import jaxsynth as js
from jaxsynth.io import formats
from tests.conftest import fitted


def written_prices(path):
    if path.suffix == ".zarr":
        return xarray.open_zarr(path).prices.to_numpy().ravel()
    files = sorted(path.iterdir()) if path.is_dir() else [path]
    return (pd.read_parquet(path) if path.suffix == ".parquet" else pd.concat(map(pd.read_csv, files))).close.to_numpy(
        "f"
    )


def test_the_long_table(tmp_path):
    paths = fitted("gbm").sample(3, steps=140, first_path=10)
    for name in ("a.parquet", "a.csv"):
        paths.save(tmp_path / name)
    for table in (
        paths.to_pandas(),
        pd.read_parquet(tmp_path / "a.parquet"),
        pd.read_csv(tmp_path / "a.csv", parse_dates=["timestamp"]),
    ):
        assert list(table.columns) == ["path", "timestamp", "symbol", "close", "volume"] and len(table) == 3 * 140 * 4
        row = table.set_index(["path", "timestamp", "symbol"]).loc[(12, paths.times[135], paths.symbols[1])]
        assert np.float32(row.close) == paths.prices[2, 135, 1] and row.volume == paths.volumes[2, 135, 1]


def test_zarr_opens_as_to_xarray(tmp_path):
    model = fitted("gbm")
    model.write(tmp_path / "a.zarr", 5, steps=20, part=2, progress=False)
    pair = xarray.open_zarr(tmp_path / "a.zarr"), model.sample(5, steps=20).to_xarray()
    # To pandas 2, the same times in two units are not equal.
    xarray.testing.assert_equal(*(x.assign_coords(time=x.indexes["time"].as_unit("ns")) for x in pair))


def test_several_origins_keep_their_own_times(tmp_path, market):
    paths = fitted("gbm").sample(2, steps=3, history=market, origins=market.times[[200, 900]])
    assert list(paths.to_pandas().groupby("origin").timestamp.max()) == list(market.times[[202, 902]])
    paths.save(tmp_path / "a.zarr")
    stored = xarray.open_zarr(tmp_path / "a.zarr")
    np.testing.assert_array_equal(stored.timestamp[stored.origin_index.load()], paths.to_xarray().timestamp)


def test_a_symbol_stays_text_in_a_spreadsheet(tmp_path):
    js.Paths.from_arrays(np.ones((1, 1, 2)), symbols=["=1+1", "KO"]).save(tmp_path / "a.csv")
    assert list(pd.read_csv(tmp_path / "a.csv").symbol) == ["'=1+1", "KO"]


@pytest.mark.parametrize("ending", [".parquet", ".csv", ".zarr"])
def test_a_job_that_fills_the_disk_keeps_the_old_output_and_resumes(ending, tmp_path, monkeypatch):
    model, output, options = (fitted("gbm"), tmp_path / f"out{ending}", {"steps": 30, "part": 3, "progress": False})
    model.write(output, 2, **options)
    with pytest.raises(FileExistsError, match="overwrite"):
        model.write(output, 10, **options)
    name, calls = "write_zarr" if ending == ".zarr" else "write_table", []
    original = getattr(formats, name)

    def full_at_third(*arguments):
        original(*arguments)
        calls.append(1)
        if len(calls) == 3:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(formats, name, full_at_third)
    with pytest.raises(OSError, match="No space"):
        model.write(output, 10, overwrite=True, **options)
    assert len(written_prices(output)) == 2 * 30 * 4
    with pytest.raises(js.JaxsynthError, match="different seed"):
        model.write(output, 10, overwrite=True, resume=True, seed=1, **options)
    model.write(output, 10, overwrite=True, resume=True, **options)
    assert len(calls) == 5 and list(tmp_path.iterdir()) == [output]
    np.testing.assert_array_equal(written_prices(output), model.sample(10, steps=30).prices.ravel())


def test_a_job_too_large_for_the_disk_is_refused_and_leaves_nothing(tmp_path):
    with pytest.raises(js.JaxsynthError, match="GB of disk is free"):
        fitted("gbm").write(tmp_path / "a.parquet", 4 * 10**9, days=200, progress=False)
    assert not list(tmp_path.iterdir())


def test_somebody_else_s_folder_is_never_replaced(tmp_path):
    (tmp_path / "a.parquet").mkdir()
    (tmp_path / "a.parquet" / "notes.txt").touch()
    with pytest.raises(IsADirectoryError):
        fitted("gbm").write(tmp_path / "a.parquet", 1, steps=1, overwrite=True)
