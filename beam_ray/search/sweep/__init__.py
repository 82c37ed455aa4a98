"""Many searches that share one budget and end in one verdict. Like the rest of the search, it knows nothing of Ray."""
