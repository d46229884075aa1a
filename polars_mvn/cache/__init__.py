"""Summaries of files, kept on disk so that a fit reads only the files that changed."""
