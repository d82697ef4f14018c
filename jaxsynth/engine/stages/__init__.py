"""From a model's features to bars, as a short list of pure stages."""
