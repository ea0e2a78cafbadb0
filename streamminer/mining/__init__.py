"""Pure mining algorithms: TU-lists, one search kernel, and the trend and on-shelf miners."""
