"""Everything that runs on Ray, installed as `beam_ray.actors`."""
