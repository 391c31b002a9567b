"""Detection of the endoscopic view, and the transforms to and from the network's input."""
