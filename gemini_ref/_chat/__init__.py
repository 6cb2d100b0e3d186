"""A conversation: its state, the loop that acts on it, running tools, and their results."""
