"""Running cases under plans, and deciding what the results show. It is the same for every kind of program."""
