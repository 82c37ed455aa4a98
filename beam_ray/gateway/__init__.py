"""A reverse proxy between an app and its providers, which can record the calls."""
