"""Threads, memory limits, progress and compilation. Nothing here affects a result."""
