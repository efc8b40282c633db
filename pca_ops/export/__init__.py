"""A model in the forms of other tools, made by visiting its steps."""
