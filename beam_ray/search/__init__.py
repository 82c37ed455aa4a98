"""Finding a cheaper plan. Strategies propose, one evaluator spends, and one verdict decides."""
