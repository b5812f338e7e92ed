"""The options of each public call, as frozen dataclasses that validate once. Nothing here imports NumPy."""
