"""The memory of the past and the forecast from it, which several models are conditioned on."""
