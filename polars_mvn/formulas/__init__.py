"""Textbook statistics on stacked arrays: moments in, a typed result out."""
