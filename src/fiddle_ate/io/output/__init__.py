"""Writing an output file atomically, without replacing an input or a file of the user."""
