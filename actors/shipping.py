"""Sending the user's objects to another process."""

from __future__ import annotations

import os
import sys
from typing import Generic, TypeVar

from ray import cloudpickle

from beam_ray.core.errors import InputError

T = TypeVar("T")


class Parcel(Generic[T]):
    """Packed at once, so that a failure names the culprit, and unpacked with the sender's import path."""

    def __init__(self, content: T, name: str) -> None:
        try:
            self._packed = cloudpickle.dumps(content)
        except Exception as error:
            raise InputError(
                f"{name} cannot be sent to a Ray actor: it cannot be pickled ({error}). Pass a factory that makes it "
                'in place of the object, or run in this process with runtime="local".'
            ) from None
        self._path = [os.path.abspath(folder) for folder in sys.path]  # noqa: PTH100

    def open(self) -> T:
        sys.path += [folder for folder in self._path if folder not in sys.path]
        return cloudpickle.loads(self._packed)
