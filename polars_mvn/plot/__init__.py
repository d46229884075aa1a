"""Charts of summaries, or of a bounded number of points. Users' names are only ever titles."""
