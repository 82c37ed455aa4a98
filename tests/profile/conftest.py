from tests.report.conftest import beam_ray, browser

__all__ = ["beam_ray", "browser"]
