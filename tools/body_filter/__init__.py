"""Trains and measures the body filter. See engines/body-filter/README.md."""
