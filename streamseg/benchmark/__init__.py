"""End-to-end benchmarks, and the baseline loop that they are compared with."""
