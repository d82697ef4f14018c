"""From a sampling call to its paths, chunk by chunk, on every local device."""
