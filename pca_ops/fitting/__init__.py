"""From rows or summaries to a model: routes, alignment and monitoring."""
