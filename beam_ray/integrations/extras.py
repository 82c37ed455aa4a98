"""What to say when an extra is not installed."""

from importlib.util import find_spec


def require(extra: str, module: str) -> None:
    if not find_spec(module):
        raise ModuleNotFoundError(
            f'{module} is not installed. In a clone of beam-ray, run: pip install ".[{extra}]"', name=module
        )
