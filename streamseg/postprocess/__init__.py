"""Conversion of a probability map to detections."""
