"""The kinds of program that can be run, compared and made cheaper."""
