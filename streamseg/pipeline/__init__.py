"""Threads, bounded queues and timing, independent of segmentation."""
