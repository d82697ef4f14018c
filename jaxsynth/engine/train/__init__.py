"""From a market to fitted weights."""
