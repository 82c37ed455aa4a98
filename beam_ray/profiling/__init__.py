"""Where the money goes, from logs alone: by role, model and part of the prompt, and what could be saved."""
