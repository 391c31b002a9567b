"""Files, hardware, signals, logging and progress."""
