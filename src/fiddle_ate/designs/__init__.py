"""The study designs. Each implements `Design` of `inference.design`, and is listed in `registry`."""
