"""`beam-ray sweep` as a job.

ray job submit --runtime-env jobs/runtime_env.yaml -- \\
    python jobs/sweep.py team.yaml --data train.jsonl --budget-tokens 5000000 --out run
"""

from entry import main

if __name__ == "__main__":
    main("sweep")
