"""Models: providers, which make one attempt at a reply, and the wrappers that replay, retry, limit and budget it."""
