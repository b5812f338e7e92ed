"""The analyses of a fit. They read scores, and never open a file."""
