"""The training loop: pure steps, exact resumption, and no non-finite weights."""

import os
import signal
from dataclasses import dataclass
from types import SimpleNamespace

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxsynth as js
from benchmarks.setup import features
from jaxsynth.errors import TrainingError
from jaxsynth.market.features import Block
from jaxsynth.models import Trained, register
from tests.conftest import MODELS, TRAINED, each, fit_quickly, fitted, fitted_afresh, market_of, python, small_market


@pytest.mark.parametrize("name", each(TRAINED, []))
def test_train_step_runs_under_jit_and_vmap_for_several_seeds(name):
    method = fitted(name).method
    content = [features(fitted("gbm"), small_market())] if method.takes_content else []
    data = method.prepare(features(fitted(name), market_of(name)), *content)

    def step(key):
        state = method.init(key, data)
        return state, *method.train_step(state, method.batch(key, data), key)

    before, after, metrics = jax.jit(jax.vmap(step))(jax.random.split(jax.random.key(0), 3))
    chex.assert_trees_all_equal_shapes_and_dtypes(before, after)
    chex.assert_tree_all_finite(after)
    assert len(set(np.asarray(metrics.get("critic", metrics.get("loss"))))) == 3
    for part in ("generator", "critic") if "critic" in metrics else ("params",):
        changed = jax.tree.map(lambda a, b: (a != b).any(), getattr(before, part), getattr(after, part))
        assert any(jax.tree.leaves(changed))


@pytest.mark.parametrize("name", each(MODELS, ["comets-sv", "garch", "bootstrap", "gbm"]))
def test_the_saved_model_is_what_fitting_gives(name):
    """If a change was meant, run `python -m tests.save_models`."""
    saved, fresh = fitted(name), fitted_afresh(name)
    assert saved.method == fresh.method
    got, want = (model.sample(4, steps=100, precision="float32").returns for model in (fresh, saved))
    assert np.linalg.norm(got - want) / np.linalg.norm(want) < 0.02


KILLED_FIT = """
import os, signal, sys
import orbax.checkpoint as ocp
from jaxsynth.engine.train import loop as train
from tests.conftest import fit_quickly

train.CHECKPOINT_SECONDS = train.DISPATCH_SECONDS = 0
rename, saves = os.rename, []

def dying(source, *others):
    # Orbax finishes a checkpoint by renaming its folder. The second one is left complete but for that.
    saves.extend([source] * (os.path.basename(str(source)) == "2" + ocp.utils.TMP_DIR_SUFFIX))
    return os.kill(os.getpid(), signal.SIGKILL) if saves else rename(source, *others)

os.rename = dying
fit_quickly(sys.argv[1], checkpoint=sys.argv[2])
"""


@pytest.mark.parametrize("name", each(TRAINED, []))
def test_a_fit_killed_while_saving_resumes_to_the_uninterrupted_result(name, tmp_path):
    want, process = fitted_afresh(name), python("-c", KILLED_FIT, name, tmp_path)
    errors = process.communicate(timeout=300)[1]
    assert process.returncode == -signal.SIGKILL and (tmp_path / "1").is_dir(), errors
    got = fit_quickly(name, checkpoint=tmp_path, resume=True)
    chex.assert_trees_all_equal(got.weights, want.weights)
    assert got.log.equals(want.log)


@register
@dataclass(frozen=True)
class Counter(Trained):
    """Counts its finite steps. Validation is best at 200."""

    name, block = "counter", 1
    failing: float = 0.0

    def prepare(self, real):
        return jnp.zeros(1)

    def init(self, key, data):
        return {"count": jnp.float32(0)}

    def batch(self, key, data):
        return jax.random.uniform(key)

    def train_step(self, state, batch, key):
        step = jnp.where(batch < self.failing, jnp.nan, 1.0)
        return {"count": state["count"] + step}, {"loss": step}

    def validate(self, state, data, key):
        return {"validation": jnp.abs(state["count"] - 200)}

    def finish(self, state, data, scaling, key):
        return state

    def start(self, params, history):
        return ()

    def advance(self, params, carry, noise, clock):
        return carry, Block(*noise.normals(0, (1, self.layout.assets)))


def test_the_best_validated_state_is_kept(market):
    model = js.fit(market, "counter", steps=450)
    assert model.weights.params["count"] == 200 and list(model.log.index) == [100, 200, 300, 400, 450]


def test_non_finite_steps_are_dropped(market):
    assert 30 < js.fit(market, "counter", steps=100, failing=0.5).weights.params["count"] < 70
    with pytest.raises(TrainingError, match="non-finite"):
        js.fit(market, "counter", steps=100, failing=1.0)


def test_ctrl_c_saves_first(market, tmp_path, monkeypatch):
    from jaxsynth.engine.train import loop as train

    original = train.programs

    def interrupting(*arguments):
        init, steps, validate = original(*arguments)
        return init, steps, lambda *inputs: (os.kill(os.getpid(), signal.SIGINT), validate(*inputs))[1]

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(train, "programs", interrupting)
        js.fit(market, "counter", steps=300, failing=0.2, checkpoint=tmp_path)
    assert (tmp_path / "100").is_dir()
    resumed = js.fit(market, "counter", steps=300, failing=0.2, checkpoint=tmp_path, resume=True)
    assert resumed.log.equals(js.fit(market, "counter", steps=300, failing=0.2).log)


def test_a_checkpoint_is_only_resumed_by_the_same_run(market, tmp_path):
    js.fit(market, "counter", steps=10, checkpoint=tmp_path / "run")
    with pytest.raises(FileExistsError, match="earlier run"):
        js.fit(market, "counter", steps=10, checkpoint=tmp_path / "run")
    with pytest.raises(js.JaxsynthError, match="different data, seed"):
        js.fit(market[1:], "counter", steps=10, seed=1, checkpoint=tmp_path / "run", resume=True)
    with pytest.raises(FileExistsError, match="not a checkpoint folder"):
        js.fit(market, "counter", checkpoint=tmp_path)


def test_unusable_data_and_options_are_named(market):
    with pytest.raises(js.DataError, match=r"FLAT .* is constant"):
        js.fit(market.prices.assign(FLAT=np.repeat([5.0, 6.0], len(market) // 2)))
    with pytest.raises(js.DataError, match=r"Too little data.* 50 bars"):
        js.fit(market[:50])
    with pytest.raises(js.DataError, match=r"LATE .* fewer than 20 returns"):
        js.fit(market.prices.assign(LATE=market.prices.iloc[-5:, 0]))
    with pytest.raises(js.JaxsynthError, match="no option stepz"):
        js.fit(market, stepz=5)
    with pytest.raises(js.JaxsynthError, match="Unknown model 'gan'"):
        js.fit(market, "gan")


def test_what_cannot_fit_in_memory_is_refused_at_once(market, tmp_path, monkeypatch):
    market.prices.to_csv(tmp_path / "a.csv")
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=100_000))
    with pytest.raises(js.JaxsynthError, match=r"Fitting .* would take .* GB"):
        js.fit(market)
    with pytest.raises(js.JaxsynthError, match=r"Reading .* would take .* GB"):
        js.read(tmp_path / "a.csv")
