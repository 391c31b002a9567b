"""Readers of annotation formats, which describe polyps as boxes, polygons or run lengths."""
