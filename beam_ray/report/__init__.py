"""What a search tells its user: report.json, the summary in words, and the page."""
