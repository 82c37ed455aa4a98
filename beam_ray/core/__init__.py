"""The values that every kind of program shares. Nothing here knows of teams, providers or Ray."""
