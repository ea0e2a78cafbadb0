"""Rising and falling alerts: prefilter, evaluation, grouping and resolution of changes."""
