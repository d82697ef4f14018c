"""Written once for all models: training, rollout, chunking, devices and storage."""
