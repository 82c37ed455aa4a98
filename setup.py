"""actors/ installs as beam_ray.actors. It is named here because some clones have no symlink at beam_ray/actors."""

from setuptools import find_namespace_packages, setup

setup(
    packages=sorted({*find_namespace_packages(include=["beam_ray*"]), "beam_ray.actors"}),
    package_dir={"beam_ray": "beam_ray", "beam_ray.actors": "actors"},
)
