"""`run`: one source to its outputs."""
