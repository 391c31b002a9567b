"""`extract`: a source and its review to a data set."""
