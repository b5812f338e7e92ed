"""The analyses of a fit, each with its options, tables, figures and text.

To add one, subclass `base.Section` and list an instance in `registry.SECTIONS`. These modules import the
analyses, NumPy and Matplotlib lazily, because `fiddle --help` reads the registry.
"""
