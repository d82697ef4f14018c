"""Training and sampling for any model that keeps the protocol. Nothing here names a model."""
