"""An app that the user already has, known by the calls that it makes."""
