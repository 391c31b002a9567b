"""The engines and their cache."""
