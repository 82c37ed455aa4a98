"""What the user wrote, and the plans that run all or part of it."""
