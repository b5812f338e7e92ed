"""Tables, plots, the summary and the report."""
