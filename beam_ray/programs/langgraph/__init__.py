"""A LangGraph app as a program: its nodes are the roles, and a plan skips some of them."""
