"""Side-by-side measurements. Run them with `python -m benchmarks [name ...]`, on a machine that is otherwise idle."""
