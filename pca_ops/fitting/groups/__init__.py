"""A fit with `group_by`: where the groups' summaries come from, their models, alignment and limits."""
