"""Scoring a model, or saved masks, against a data set."""
