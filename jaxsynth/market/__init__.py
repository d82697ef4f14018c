"""What a market, a session, a feature and a path are. Nothing here reads or writes a file."""
