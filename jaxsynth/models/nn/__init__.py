"""Layers, optimisers and training windows that several models share."""
