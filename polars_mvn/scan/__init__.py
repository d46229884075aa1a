"""One pass over rows: the plan, batches, the streaming loop and reducers."""
