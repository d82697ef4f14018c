"""The scorecard, and the report that shows it."""
