"""From a changed team file to every replica.

Whoever can see the file checks it and publishes it in the cluster's key-value store, and replicas follow the store.
So a replica that starts while the file is broken, or on a node without it, gets the last good team like the rest.
"""

from __future__ import annotations

import hashlib
import pickle
import uuid
from typing import NamedTuple

from ray.experimental import internal_kv

from beam_ray.actors.serialization import Serialized
from beam_ray.api.runtime import prepare
from beam_ray.core.errors import InputError
from beam_ray.programs.team.storage import load_team, moved_to
from beam_ray.programs.team.team import Team
from beam_ray.serve.service import required_inputs
from beam_ray.serve.settings import ServeSettings

POLL_SECONDS = 0.5


class Release(NamedTuple):
    version: str  # the start of the file's SHA-256
    team: Serialized[Team]
    inputs: frozenset[str]


class Rollout:
    """Each copy watches the file by itself, from the state that it had when the application was built."""

    def __init__(self, settings: ServeSettings) -> None:
        self._path, self._base_url = settings.team.absolute(), settings.base_url
        self._key = f"beam-ray/serve/{uuid.uuid4().hex}"
        self._seen = self._handled = self._stamp()
        self.first = self._read()

    def latest(self) -> Release:
        published = internal_kv._internal_kv_get(self._key)
        return pickle.loads(published) if published else self.first

    def publish_change(self) -> Release | None:
        """Look at the file once. A broken one raises InputError, once, and nothing is published."""
        before, self._seen = self._seen, self._stamp()
        # It must stand still between two looks, since the first half of a YAML file can be a team too.
        if self._seen in (None, self._handled) or self._seen != before:
            return None
        self._handled = self._seen
        release = self._read()
        if added := release.inputs - (self.first.inputs or {"task"}):
            raise InputError(
                f"{self._path}: the prompts now need {{{min(added)}}}, which clients do not send. If that is not a "
                "misspelling, deploy the team anew."
            )
        internal_kv._internal_kv_put(self._key, pickle.dumps(release))
        return release

    def _stamp(self) -> tuple[int, int] | None:
        try:
            status = self._path.stat()
        except OSError:
            return None
        return status.st_mtime_ns, status.st_size

    def _read(self) -> Release:
        try:
            # First: if the file changes meanwhile, an old team must not take the new one's version and keep it out.
            version = hashlib.sha256(self._path.read_bytes() if self._path.is_file() else b"").hexdigest()[:12]
            team = load_team(self._path)
        except InputError:
            raise
        except Exception as error:  # it imports the owner's modules, which can raise anything
            raise InputError(f"{self._path}: loading it raised {type(error).__name__}: {error}") from error
        team = moved_to(team, self._base_url) if self._base_url else team
        if "answer" in (inputs := required_inputs(team)):
            raise InputError(f"{self._path}: a prompt asks for {{answer}}, and the label never reaches a prompt.")
        release = Release(version, Serialized(team, "the team"), inputs)
        prepare(team.nodes_for(team.plan))  # only now, so that no key is in the payload
        return release
