"""Running a plan: the scheduler, the judge, and the runner that joins them to the models. No Ray here."""
