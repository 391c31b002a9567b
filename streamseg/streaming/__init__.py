"""The frame processor, and its wiring for recordings and live sources."""
