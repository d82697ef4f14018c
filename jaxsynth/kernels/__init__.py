"""Fused kernels for Hopper GPUs, in Pallas (Mosaic GPU). The engine checks each against XLA before using it."""
