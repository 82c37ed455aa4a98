"""Optimise a team of real models, read the report, serve the result and call it. No key is needed.

pip install ".[local]" accelerate
python examples/real_model/start_to_finish.py
"""

import argparse
import json
import os
import shlex
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import chdir, contextmanager, suppress
from pathlib import Path

import make_sums
import openai

MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
TEAM = Path(__file__).resolve().with_name("team.yaml")
MODEL_PORT, TEAM_PORT = 8011, 8012  # the first is in team.yaml too
# The server's defaults are sized for a GPU.
BATCHING = "--continuous-batching --max-model-len 512 --cb-block-size 32 --cb-num-blocks 256 --cb-max-batch-tokens 256"


def download(folder: str) -> None:
    """`transformers serve` ignores a request's temperature unless the model's own settings switch sampling on."""
    from transformers import AutoModelForCausalLM, AutoTokenizer

    model = AutoModelForCausalLM.from_pretrained(MODEL, use_safetensors=True)
    model.generation_config.update(do_sample=True, temperature=0.7, top_k=50)
    model.save_pretrained(folder)
    AutoTokenizer.from_pretrained(MODEL).save_pretrained(folder)


def start(command: str) -> subprocess.Popen[bytes]:
    print(f"\n$ {command}", flush=True)
    return subprocess.Popen(shlex.split(command))


def run(command: str) -> None:
    if (status := start(command).wait()) not in (0, 3):  # 3: done, but some rows failed
        sys.exit(status)


@contextmanager
def server(command: str, port: int) -> Iterator[openai.OpenAI]:
    process = start(f"{command} --host 127.0.0.1 --port {port}")
    client = openai.OpenAI(base_url=f"http://127.0.0.1:{port}/v1", api_key="none")
    try:
        while process.poll() is None:
            with suppress(openai.APIError):
                client.models.list()
                break
            time.sleep(1)
        else:
            sys.exit("The server did not start.")
        yield client
    finally:
        process.terminate()
        process.wait()


def main(cases: int, test_cases: int, budget_tokens: int) -> None:
    make_sums.main(cases, test_cases)
    if not Path("smollm2/tokenizer.json").exists():
        download("smollm2")
    with server(f"transformers serve smollm2 --device cpu --log-level warning {BATCHING}", MODEL_PORT):
        run(f"beam-ray optimize {shlex.quote(str(TEAM))} --data train.jsonl --budget-tokens {budget_tokens} --out run")

        report = json.loads(Path("run/report.json").read_text())
        print("\nThe report:", {key: report[key] for key in ("verdict", "gain", "token_share", "spent_tokens")})
        print("The whole of it:", Path("run/report.html").resolve().as_uri())

        run("beam-ray run run/team.json --data test.jsonl --out answers.jsonl")

        with server("beam-ray serve run/team.json", TEAM_PORT) as client:
            question = {"role": "user", "content": "What is 27 + 58?"}
            reply = client.chat.completions.create(model="team", messages=[question])
            print(f"\nThe served team says {reply.choices[0].message.content!r}, in {reply.usage.total_tokens} tokens.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--folder", type=Path, default="real-model-run", help="the same one resumes")
    parser.add_argument("--cases", type=int, default=40)
    parser.add_argument("--test-cases", type=int, default=10)
    parser.add_argument("--budget-tokens", type=int, default=50_000)
    options = vars(parser.parse_args())
    os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    (folder := options.pop("folder")).mkdir(parents=True, exist_ok=True)
    with chdir(folder):
        main(**options)
