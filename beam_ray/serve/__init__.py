"""A team behind an OpenAI-compatible API, on Ray Serve."""

from beam_ray.serve.deployment import build_app
from beam_ray.serve.server import serving
from beam_ray.serve.settings import ServeSettings

__all__ = ["ServeSettings", "build_app", "serving"]
