"""The steps from a vendor's file to clean bars: sources, text, times, layouts and repairs."""
