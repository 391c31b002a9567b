"""Data set layouts, read as sequences of (frame, mask)."""
