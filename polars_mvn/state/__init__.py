"""Keys with their moments: alignment, algebra, strata and the stored form."""
