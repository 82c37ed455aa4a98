# yaml-language-server: $schema={{ schema }}

llm:  # the defaults for every agent
  model_name: {{ model | tojson }}
{% if base_url %}
  base_url: {{ base_url | tojson }}
  # api_key_env: MY_KEY  # the variable that holds the key, if the endpoint wants one
{% else %}
  # OpenAI's key is read from OPENAI_API_KEY. For vLLM, llama.cpp, Ollama or another provider:
  # base_url: http://127.0.0.1:8000/v1
  # api_key_env: MY_KEY  # the variable's name, never the key itself
{% endif %}
  temperature: 0.7  # above 0, so that copies of an agent can disagree
  # max_tokens: 500  # the cap on one reply; left out, it is 1000 and grows for a model that thinks

agents:
{% for name, count, job in agents %}
  - name: {{ name }}
{% if count > 1 %}
    count: {{ count }}  # {{ name }}_1 to {{ name }}_{{ count }}
{% endif %}
    system_prompt: {{ job }} End with "The answer is N".
{% if loop.first %}
    # {context} is the messages that this agent reads. Any other column of the data can be a variable too.
    user_prompt_template: "{task}\n\n{context}"
    # llm: {temperature: 0.2}  # merged over the defaults
    # keep: true  # no search removes this agent
{% endif %}
{% endfor %}

# {{ wiring }}
topology: {{ topology }}
num_rounds: 2
# For a shape of your own, in place of the topology. spatial: within a round. temporal: into the next.
# edges:
#   - {from: {{ agents[0][0] }}, to: {{ agents[1][0] }}, kind: spatial}

# reference: one more call reads the last round. majority: a vote. direct: the last agent's reply.
decision_method: reference
decision_system_prompt: Weigh the replies and pick the best. End with "The answer is N".

# How a reply is held against a row's answer: number, math, choice, exact, contains, f1, judge or module:function.
scorer: number
