"""Model files: old ones keep opening, and one that does not fit is refused at load with the cause."""

import errno
import json
from dataclasses import dataclass
from pathlib import Path

import chex
import jax.numpy as jnp
import numpy as np
import pytest

import jaxsynth as js
from jaxsynth.engine.sample import request
from jaxsynth.errors import ModelFileError
from jaxsynth.io import model_file
from jaxsynth.market.features import Block
from jaxsynth.models import Method, register
from jaxsynth.models.comets_sv import generator
from jaxsynth.models.comets_sv.design import coefficients_of
from jaxsynth.stats import sliding
from tests.conftest import MODELS, SAVED, fitted, python, with_params

FIXTURES = Path(__file__).parent / "fixtures"
VALUES = json.loads((FIXTURES / "format1-values.json").read_text())


def test_damaged_foreign_and_newer_models(tmp_path):
    good = tmp_path / "good.model"
    fitted("gbm").save(good)
    with pytest.raises(FileExistsError):
        fitted("gbm").save(good)
    data, arrays = good.read_bytes(), dict(np.load(good))
    for index, content in enumerate([b"", b"hello", data[: len(data) // 2], data[:2000] + bytes(2000) + data[4000:]]):
        (tmp_path / f"{index}.model").write_bytes(content)
        with pytest.raises(ModelFileError, match="not a jaxsynth model, or is damaged"):
            js.load(tmp_path / f"{index}.model")
    header = {**json.loads(arrays["header"].tobytes()), "format": 99}
    np.savez(tmp_path / "newer.npz", **{**arrays, "header": np.frombuffer(json.dumps(header).encode(), np.uint8)})
    with pytest.raises(ModelFileError, match=r"format 99.*upgrade"):
        js.load(tmp_path / "newer.npz")


def test_any_damage_to_a_model_file_is_named_or_harmless(tmp_path):
    """Each byte of the archive's own records, which no checksum covers, among them the kind of compression."""
    fitted("gbm").save(tmp_path / "a.model")
    data, refused = (tmp_path / "a.model").read_bytes(), 0
    directory = data.index(b"PK\x01\x02")
    for at in [*range(60), *range(directory, directory + 60), *range(len(data) - 22, len(data))]:
        (tmp_path / "b.model").write_bytes(data[:at] + bytes([data[at] ^ 0x61]) + data[at + 1 :])
        try:
            assert model_file.read(tmp_path / "b.model").name == "gbm"
        except ModelFileError:
            refused += 1
    assert refused > 30


def test_a_full_disk_or_a_kill_while_saving_leaves_the_previous_model(tmp_path, monkeypatch):
    path = tmp_path / "a.model"
    fitted("gbm").save(path)
    before = path.read_bytes()
    code = "import os, sys, jaxsynth as js; os.fsync = lambda _: os.kill(os.getpid(), 9);"
    code += "js.load(sys.argv[1]).save(sys.argv[2], overwrite=True)"
    process = python("-c", code, FIXTURES / "format1-garch.model", path)
    process.communicate(timeout=120)
    assert process.returncode == -9 and path.read_bytes() == before

    def full(file, **arrays):
        file.write(b"PK")
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(np, "savez", full)
    for target in (path, tmp_path / "new.model"):
        with pytest.raises(OSError, match="No space"):
            fitted("gbm").save(target, overwrite=True)
    assert path.read_bytes() == before and [f for f in tmp_path.iterdir() if f.name[0] != "."] == [path]


def test_loading_runs_no_code(tmp_path):
    class Trap:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    fitted("gbm").save(tmp_path / "good.model")
    np.savez(tmp_path / "trap.npz", **{**np.load(tmp_path / "good.model"), "prices": np.array([Trap()])})
    with pytest.raises(ModelFileError):
        js.load(tmp_path / "trap.npz")
    assert not (tmp_path / "ran").exists()


@pytest.fixture
def released_noise(monkeypatch):
    """The fixtures' paths were drawn before noise depended on the symbols."""
    monkeypatch.setattr(request, "symbols_hash", lambda _: 0)


@pytest.mark.parametrize("name", MODELS)
def test_format_1_keeps_opening(name, released_noise, monkeypatch):
    """The fixtures were fitted to a simulated market; `comets` is without its large critic.

    Never make them again: add new ones beside them.
    """
    if name == "comets-sv":  # Its history was cut to 400 bars, and the release did not fill out a short one.
        monkeypatch.setattr(sliding, "_ENOUGH_WEIGHT", 0)
    model = js.load(FIXTURES / f"format1-{name}.model")
    np.testing.assert_array_equal(model.history.prices, np.load(FIXTURES / f"format1-{name}.model")["prices"])
    paths = model.sample(2, steps=30, drift=0, precision="float32")
    want = json.loads((FIXTURES / "format1.json").read_text())[name]
    np.testing.assert_allclose(paths.prices[:, -1], want["prices"], rtol=1e-4)
    if "volumes" in want:
        np.testing.assert_allclose(paths.volumes[:, -1], want["volumes"], rtol=1e-2)
    assert str(paths.times[-1]) == want["time"]


def of_values(name, tmp_path):
    js.load(FIXTURES / f"format1-values-{name}.model").save(tmp_path / name)
    return js.load(tmp_path / name)


@pytest.mark.parametrize("name", ["gbm", "garch", "bootstrap", "comets"])
def test_format_1_models_of_plain_values_make_the_same_paths(name, tmp_path, released_noise):
    made = of_values(name, tmp_path).sample(2, steps=12).prices
    np.testing.assert_allclose(made[:, -1], VALUES[name]["last"], atol=2e-4)


@pytest.mark.parametrize("name", ["comets-sv", "difftime"])
def test_format_1_forecasts_of_plain_values_lose_only_their_made_up_signals(name, tmp_path, released_noise):
    """Those signals were noise, so a path moves by a small part of the spread, and the spread stays."""
    made, want = of_values(name, tmp_path).sample(2000, steps=12).prices[:, [0, -1]], VALUES[name]
    print(name, made.mean(0), made.std(0), want)
    np.testing.assert_allclose(made[:2, -1], want["last"], atol=0.2 * np.max(want["spread"]))
    np.testing.assert_allclose(made.mean(0, float), want["mean"], atol=0.2 * np.max(want["spread"]))
    np.testing.assert_allclose(made.std(0, float), want["spread"], rtol=0.05)


@pytest.mark.slow
def test_a_format_1_guide_of_plain_values_is_upgraded_with_its_diffusion(tmp_path):
    guided, plain, gan = (of_values(name, tmp_path) for name in ("difftime-guided", "difftime", "comets-sv"))
    guide = guided.weights.params.guide
    chex.assert_trees_all_equal(guide.gan, gan.method.for_judging(gan.weights.params))
    models = guided, with_params(guided, guide=guide._replace(weight=jnp.float32(0))), plain
    pushed, unpushed, want = (model.sample(8, steps=12).prices for model in models)
    np.testing.assert_allclose(unpushed, want, atol=1e-3)
    assert guided.guidance.weight == 0.05 and 1e-3 < np.abs(pushed - want).mean() < 2


def cut(name):
    def change(header, arrays):
        arrays[name] = arrays[name][..., :1]

    return change


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("comets-sv", lambda header, _: header["options"].pop("patch"), "lacks the option patch"),
        ("comets-sv", lambda header, _: header["options"].update(colour=1), "has the option colour"),
        ("comets-sv", lambda header, _: header["options"].update(patch=8), "does not fit this version"),
        ("comets-sv", lambda header, _: header.update(revision=99), "revision 99 of comets-sv"),
        ("comets-sv", cut("params:measured:level_spread"), r"params.measured.level_spread is float32\[1\]"),
        ("comets-sv", cut("params:forecast:params:signal"), 'parameter "signal"'),
        ("comets-sv", cut("params:critic:params:correlation"), 'parameter "correlation"'),
        ("gbm", cut("scaling:volumes:centre"), "scaling.volumes.centre"),
        ("gbm", cut("overnight:mixing"), "overnight.mixing"),
        ("gbm", cut("historical_drift"), "1 drifts for 4 symbols"),
        ("gbm", lambda _, arrays: arrays.pop("params:volumes"), "does not fit"),
        ("garch", lambda _, arrays: arrays.pop("params:variance:beta"), "params.variance lacks beta"),
        ("garch", lambda _, arrays: arrays.update({"params:gamma": np.ones(4)}), "no place for gamma"),
        ("difftime-guided", cut("params:guide:scaling:returns:size"), "guide.scaling.returns.size"),
    ],
)
def test_a_file_that_does_not_fit_is_refused_at_load(name, change, message, tmp_path):
    arrays = dict(np.load(SAVED / f"{name}.model"))
    header = json.loads(arrays["header"].tobytes())
    change(header, arrays)
    np.savez(tmp_path / "a.npz", **{**arrays, "header": np.frombuffer(json.dumps(header).encode(), np.uint8)})
    with pytest.raises(ModelFileError, match=message):
        js.load(tmp_path / "a.npz")


def test_a_changed_constant_is_found_at_load(monkeypatch):
    monkeypatch.setattr(generator, "HIDDEN", 128)
    coefficients_of.clear_cache()
    with pytest.raises(ModelFileError, match="does not fit this version's comets-sv"):
        js.load(SAVED / "comets-sv.model")


def test_your_own_model_can_change_form(market, tmp_path):
    @dataclass(frozen=True)
    class First(Method):
        name, block = "steady", 4

        def prepare(self, real):
            return {"step": jnp.float32(0.5)}

        def start(self, params, history):
            return ()

        def move(self, params):
            return params["step"]

        def advance(self, params, carry, noise, clock):
            return carry, Block(jnp.full((4, self.layout.assets, len(noise.ids)), self.move(params)), None)

    @dataclass(frozen=True)
    class Unprepared(First):
        factor: float = 3.0

        def move(self, params):
            return self.factor * params["half"]

    @dataclass(frozen=True)
    class Second(Unprepared):
        revision = 2

        @classmethod
        def upgrade(cls, saved):
            return saved._replace(options={"factor": 2.0}, params={"half": saved.params["step"] / 2})

    model = js.fit(market.prices, register(First).name)
    model.save(tmp_path / "a.model")
    register(Unprepared)
    with pytest.raises(ModelFileError, match="lacks the option factor"):
        js.load(tmp_path / "a.model")
    register(Second)
    np.testing.assert_allclose(js.load(tmp_path / "a.model").sample(1, steps=8).prices, model.sample(1, steps=8).prices)
