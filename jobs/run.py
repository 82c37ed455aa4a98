"""`beam-ray run` as a job.

ray job submit --runtime-env jobs/runtime_env.yaml -- \\
    python jobs/run.py run/team.json --data questions.jsonl --out answers.jsonl
"""

from entry import main

if __name__ == "__main__":
    main("run", default_out="answers.jsonl")
