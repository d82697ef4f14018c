"""Fit the tests' small models again, after a change to a model or to its training. A slow test says when."""

from tests.conftest import MODELS, SAVED, fitted_afresh, with_params

if __name__ == "__main__":
    SAVED.mkdir(exist_ok=True)
    for name in MODELS:
        model = with_params(fitted_afresh(name), critic=None) if name == "comets" else fitted_afresh(name)
        model.save(SAVED / f"{name}.model", history=True, overwrite=True)
