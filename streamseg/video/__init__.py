"""Sources and sinks. The only package that imports av."""
