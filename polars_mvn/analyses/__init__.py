"""A file per family of estimates or tests: state in, frame or expression out."""
