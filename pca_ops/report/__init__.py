"""The HTML report: a small summary of a run or a model, and a page drawn from that alone."""
