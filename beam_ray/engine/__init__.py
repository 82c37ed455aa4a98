"""Running a plan: the scheduler, and the gate between it and the agents. Nothing here knows of Ray."""
