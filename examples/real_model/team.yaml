# Three calculators answer, read each other, answer again, and vote.
llm:
  model_name: smollm2
  base_url: http://127.0.0.1:8011/v1
  temperature: 0.7
  max_tokens: 24
  max_concurrency: 32
  timeout: 600 # a CPU is slow
agents:
  - name: calculator
    count: 3
    system_prompt: Answer with the sum only.
    user_prompt_template: "{context}\n{task}"
num_rounds: 2
topology: debate
decision_method: majority
scorer: number
