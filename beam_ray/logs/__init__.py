"""Model calls from the logs that people have: recordings, conversations, pairs, Langfuse, LangSmith, OpenTelemetry."""

from beam_ray.logs.call import LoggedCall
from beam_ray.logs.log import Log

__all__ = ["Log", "LoggedCall"]
