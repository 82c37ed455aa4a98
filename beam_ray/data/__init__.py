"""Data files, the cases in them, and the scorers that compare a reply with a label."""
