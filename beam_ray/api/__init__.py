"""The commands as plain functions. The CLI only parses options and prints what these return."""
