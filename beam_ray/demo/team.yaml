# A simulated team. For a real one, put a model_name in place of each factory.
agents:
  - name: price_clerk
    llm: {factory: "beam_ray.demo.members:PriceClerk"}
    system_prompt: Look up the unit price.
  - name: stock_clerk
    llm: {factory: "beam_ray.demo.members:StockClerk"}
    system_prompt: Look up how many units were shipped.
  - name: historian
    llm: {factory: "beam_ray.demo.members:Historian"}
    system_prompt: Describe the customer.
  - name: accountant_1
    llm: {factory: "beam_ray.demo.members:Accountant"}
    system_prompt: Work out the total in your head.
  - name: accountant_2
    llm: {factory: "beam_ray.demo.members:Accountant"}
    system_prompt: Work out the total on paper.
  - name: accountant_3
    llm: {factory: "beam_ray.demo.members:Accountant"}
    system_prompt: Work out the total from the ledger.
num_rounds: 2
topology: full_connected
decision_method: reference
decision_llm: {factory: "beam_ray.demo.members:Manager"}
scorer: number
