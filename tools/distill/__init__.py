"""Trains the shipped polyp models together on a GPU, from one teacher ensemble."""
