"""An app's gateway, or a team behind an OpenAI-compatible API: on Ray Serve, or in this process."""

from beam_ray.serve.server import build_app, serving
from beam_ray.serve.settings import ServeSettings

__all__ = ["ServeSettings", "build_app", "serving"]
