"""One job at a time on an output, success only with every path there, and nothing deleted that is not ours."""

import os
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pandas as pd
import pytest
import xarray

import jaxsynth as js
from jaxsynth import files
from jaxsynth.engine.train import checkpoints
from jaxsynth.io.write import write
from tests.conftest import fit_quickly, fitted, long_table, python
from tests.test_files import written_prices

ENDINGS = [".parquet", ".csv", ".zarr"]


@cache
def six_paths():
    return js.Paths.from_arrays(np.random.default_rng(0).uniform(1, 2, (6, 5, 2)).astype("f"))


def in_parts(output, before_last=lambda: None, **options):
    """Write three parts of two paths, and do something before the last."""

    def chunks(rows):
        if rows.stop == 6:
            before_last()
        return [six_paths()[rows.start : rows.stop]]

    return write(chunks, 6, 10, output, {}, part=2, **options)


def is_whole(output):
    return np.array_equal(written_prices(output), six_paths().prices.astype("f").ravel())


def interrupt():
    raise KeyboardInterrupt


def contents(folder):
    return {entry: entry.is_file() and entry.read_bytes() for entry in folder.rglob("*")}


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_second_job_is_refused_and_the_first_finishes(ending, tmp_path):
    output, other_spelling = tmp_path / "real" / f"out{ending}", tmp_path / "link" / f"out{ending}"
    output.parent.mkdir()
    other_spelling.parent.symlink_to(output.parent)

    def intrude():
        for options in ({}, {"overwrite": True}, {"resume": True}):
            with pytest.raises(js.JaxsynthError, match="Another job is writing"):
                in_parts(other_spelling, **options)
        with pytest.raises(js.JaxsynthError, match="Another job is writing"):
            six_paths().save(output, overwrite=True)

    in_parts(output, intrude)
    assert is_whole(output) and list(output.parent.iterdir()) == [output]


HELD_JOB = """
import sys
from tests.test_outputs import in_parts
in_parts(sys.argv[1], lambda: (print("waiting", flush=True), sys.stdin.read()))
"""


@pytest.mark.slow
def test_the_lock_of_another_process_ends_when_it_is_killed(tmp_path):
    output, (reader, writer) = tmp_path / "out.zarr", os.pipe()
    process = python("-c", HELD_JOB, output, stdin=reader)
    try:
        assert process.stdout.readline() == "waiting\n"
        with pytest.raises(js.JaxsynthError, match="Another job is writing"):
            in_parts(output, resume=True)
    finally:
        process.kill()
        process.communicate()
        os.close(reader), os.close(writer)
    assert process.returncode == -signal.SIGKILL
    in_parts(output, resume=True)
    assert is_whole(output) and list(tmp_path.iterdir()) == [output]


def test_a_lock_that_is_deleted_at_each_release_still_has_one_holder(tmp_path):
    count = tmp_path / "count"
    count.write_text("0")

    def add_one(_):
        with files.locked(tmp_path / "lock", count, wait=60):
            count.write_text(str(int(count.read_text()) + 1))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add_one, range(400)))
    assert count.read_text() == "400" and list(tmp_path.iterdir()) == [count]


def test_a_file_that_appears_during_a_save_is_not_replaced(tmp_path):
    with pytest.raises(FileExistsError), files.atomic(tmp_path / "a.model", False) as scratch:
        scratch.write_text("second")
        (tmp_path / "a.model").write_text("first")
    assert contents(tmp_path) == {tmp_path / "a.model": b"first"}


@pytest.mark.parametrize(
    ("ending", "victim", "damage"),
    [
        (".parquet", "parts/part-0000000002.parquet", os.remove),
        (".parquet", "parts/part-0000000000.parquet", lambda file: os.truncate(file, 100)),
        (".csv", "parts/part-0000000002.csv", lambda file: os.truncate(file, file.stat().st_size - 3)),
        (".zarr", "parts/part-0000000000.zarr", os.remove),
        (".zarr", "store/prices/0.0.0", os.remove),
    ],
)
@pytest.mark.parametrize("killed", [False, True])
def test_a_lost_part_is_never_a_success_and_is_made_again(ending, victim, damage, killed, tmp_path, monkeypatch):
    monkeypatch.setattr("jaxsynth.io.formats._ZARR_CHUNK_VALUES", 40)
    output = tmp_path / f"out{ending}"

    def spoil():
        damage(tmp_path / f"out{ending}.partial" / victim)
        if killed:
            interrupt()

    with pytest.raises(KeyboardInterrupt) if killed else pytest.raises(js.JaxsynthError, match=r"only \d of 6 paths"):
        in_parts(output, spoil)
    assert not output.exists()
    assert is_whole(in_parts(output, resume=True))


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_part_with_too_few_paths_is_never_a_success(ending, tmp_path):
    with pytest.raises(js.JaxsynthError, match="6 paths"):
        write(lambda rows: [six_paths()[:5]], 6, 10, tmp_path / f"out{ending}", {})
    assert not (tmp_path / f"out{ending}").exists()


@pytest.mark.parametrize("ending", ENDINGS)
def test_our_own_outputs_and_unfinished_jobs_are_replaced(ending, tmp_path):
    output = in_parts(tmp_path / f"out{ending}")
    with pytest.raises(KeyboardInterrupt):
        in_parts(output, interrupt, overwrite=True)
    (tmp_path / f"out{ending}.partial/parts/.part-0000000004{ending}.x_1").mkdir()
    six_paths()[:1].save(output, overwrite=True)
    assert len(written_prices(output)) == 10
    assert is_whole(in_parts(output, overwrite=True)) and list(tmp_path.iterdir()) == [output]


def folder_of(*names):
    def make(output):
        for name in names:
            file = output.parent / name
            file.parent.mkdir(parents=True, exist_ok=True)
            table = pd.DataFrame({"date": [1], "close": [2.0]})
            table.to_parquet(file) if file.suffix == ".parquet" else table.to_json(file)

    return make


def ours_with(name):
    return lambda output: (in_parts(output), folder_of(name)(output))


def unfinished_with(name):
    def make(output):
        with pytest.raises(KeyboardInterrupt):
            in_parts(output, interrupt)
        folder_of(name)(output)

    return make


@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("a.zarr", lambda output: xarray.Dataset({"rain": ("day", [1.0])}).to_zarr(output, zarr_format=2)),
        ("a.zarr", lambda output: xarray.Dataset({"prices": ("time", [1.0])}).to_zarr(output, zarr_format=2)),
        (
            "a.zarr",
            lambda output: six_paths().to_xarray().astype("f").drop_vars("symbol").to_zarr(output, zarr_format=2),
        ),
        ("a.zarr", ours_with("a.zarr/pnl/.zarray")),
        ("a.zarr", ours_with("a.zarr/prices/notes.txt")),
        ("a.parquet", folder_of("a.parquet/part-00000-1f2e.snappy.parquet")),
        ("a.parquet", folder_of("a.parquet/part-0000000000.parquet")),
        ("a.parquet", folder_of("a.parquet/.zgroup", "a.parquet/thesis.tex")),
        ("a.csv", folder_of("a.csv/part-0000000000.csv/notes.txt")),
        ("a.csv", ours_with("a.csv/part-notes.csv")),
        ("a.csv", folder_of("a.csv.partial")),
        ("a.csv", folder_of("a.csv.partial/job.json")),
        ("a.csv", folder_of("a.csv.partial/parts/part-0000000000.csv")),
        ("a.csv", unfinished_with("a.csv.partial/notes.txt")),
        ("a.csv", unfinished_with("a.csv.partial/parts/.git/HEAD")),
    ],
)
def test_what_we_did_not_write_is_never_deleted(name, make, tmp_path):
    make(tmp_path / name)
    before = contents(tmp_path)
    for resume in (False, True):
        with pytest.raises(OSError, match="jaxsynth did not write"):
            in_parts(tmp_path / name, overwrite=True, resume=resume)
    assert contents(tmp_path) == before


def test_a_file_put_in_the_work_folder_during_the_job_stays(tmp_path):
    notes = tmp_path / "a.csv.partial/notes.txt"
    assert is_whole(in_parts(tmp_path / "a.csv", notes.touch))
    assert list(notes.parent.iterdir()) == [notes]


def test_python_never_replaces_the_data_of_a_call(tmp_path, market):
    data = tmp_path / "data.parquet"
    long_table(market).to_parquet(data)
    before, model = contents(tmp_path), js.fit(data, "gbm")
    for call in (
        lambda: model.write(data, 1, steps=1, overwrite=True),
        lambda: model.save(data, overwrite=True),
        lambda: fitted("gbm").write(data, 1, steps=1, history=tmp_path, overwrite=True),
        lambda: fitted("gbm").write(data, 1, steps=1, history=js.read(data), overwrite=True),
    ):
        with pytest.raises(js.JaxsynthError, match="would replace the input"):
            call()
    assert contents(tmp_path) == before


def test_paths_written_beside_the_training_data_can_be_written_again(tmp_path, market):
    long_table(market).to_parquet(tmp_path / "data.parquet")
    model = js.fit(tmp_path, "gbm")
    for paths in (1, 2):
        output = model.write(tmp_path / "a.csv", paths, steps=1, overwrite=True, progress=False)
    assert len(written_prices(output)) == 2 * 4
    with pytest.raises(js.JaxsynthError, match="would replace the input"):
        model.write(tmp_path / "data.parquet", 1, steps=1, overwrite=True)


def test_a_model_with_other_options_does_not_resume_a_job(tmp_path, market, monkeypatch):
    first, second = (js.fit(market, "bootstrap", length=length) for length in (10, 20))
    with monkeypatch.context() as patch, pytest.raises(js.JaxsynthError, match="only 0 of 2"):
        patch.setattr("jaxsynth.io.formats.has_rows", lambda *_: False)
        first.write(tmp_path / "a.csv", 2, steps=5, progress=False)
    with pytest.raises(js.JaxsynthError, match="different model's options"):
        second.write(tmp_path / "a.csv", 2, steps=5, progress=False, resume=True)


def test_two_fits_never_share_a_checkpoint_folder(tmp_path):
    folder = tmp_path / "run"
    with checkpoints.opened(folder, {}, False) as first:
        first.save(1, np.ones(2), {})
        with pytest.raises(js.JaxsynthError, match="Another job is writing"):
            fit_quickly("style-transfer", checkpoint=folder, resume=True)
        checkpoints.remove(folder)
    with checkpoints.opened(folder, {}, True) as second:
        assert second.restore(np.zeros(2))[1].tolist() == [1, 1]
    checkpoints.remove(folder)
    assert not list(tmp_path.iterdir())


def test_other_files_in_a_checkpoint_folder_stay(tmp_path):
    with checkpoints.opened(tmp_path, {}, False) as run:
        run.save(1, np.ones(2), {})
        folder_of("notes/today.txt", "0/prices.parquet")(tmp_path / "any")
        with pytest.raises(FileExistsError, match="no part of a checkpoint"):
            run.save(2, np.ones(2), {})
    shutil.move(tmp_path / "0", tmp_path / "data")
    with checkpoints.opened(tmp_path, {}, True) as run:
        run.save(2, np.ones(2), {})
    checkpoints.remove(tmp_path)
    assert sorted(entry.name for entry in tmp_path.rglob("*")) == ["data", "notes", "prices.parquet", "today.txt"]
