"""What sampling would cost on a GPU, from the programs that XLA compiles for one. No GPU is needed."""
