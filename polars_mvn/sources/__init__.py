"""Where rows come from. Each kind of source hands out pieces that yield chunks."""
