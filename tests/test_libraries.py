"""One short use of Flax, Optax, Orbax and Matplotlib, which CI repeats on their oldest allowed versions."""

import numpy as np

from jaxsynth.engine.train import checkpoints
from tests.conftest import fit_quickly, fitted


def test_a_network_trains_and_resumes_from_its_checkpoint(tmp_path):
    options = {"checkpoint": tmp_path / "run", "calibrate": False}
    fit_quickly("style-transfer", steps=2, **options)
    model = fit_quickly("style-transfer", steps=4, resume=True, **options)
    assert list(model.log.index) == [4] and np.isfinite(model.log.to_numpy()).all()
    checkpoints.remove(tmp_path / "run")
    assert not list(tmp_path.iterdir())


def test_the_default_model_loads_samples_and_plots(tmp_path, market):
    paths = fitted("comets-sv").sample(4, steps=20, history=market)
    assert 0.3 < paths.returns[:, 1:].std() / np.log(market.prices).diff().std().mean() < 3
    paths.plot(market).savefig(tmp_path / "paths.png")
    assert (tmp_path / "paths.png").read_bytes().startswith(b"\x89PNG")
