"""The HTML report: a small description of a run or a model, and a page drawn from that alone."""
