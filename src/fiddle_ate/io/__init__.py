"""Files and tables in memory: reading them, parsing their text, and writing outputs safely."""
