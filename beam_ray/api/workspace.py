"""The folder in which a command keeps what it has paid for."""

from __future__ import annotations

import itertools
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from beam_ray.core.errors import InputError
from beam_ray.utils.files import replacing


class Workspace:
    def __init__(self, folder: Path, results: Sequence[Path]) -> None:
        self.folder, self._results = folder, results
        self.store = folder / "replies.sqlite"

    def make_way(self, signature: str) -> Path | None:
        """Call it just before writing the results. Those of a different run are moved aside, and it says where to."""
        note, kept = self.folder / "signature", None
        present = [path for path in self._results if path.exists()]
        if present and note.exists() and note.read_text() != signature:
            kept = next(path for n in itertools.count(1) if not (path := self.folder / "previous" / str(n)).exists())
            kept.mkdir(parents=True)
            for path in present:
                shutil.move(path, kept / path.name)
        with replacing(note) as file:
            file.write(signature)
        return kept


@contextmanager
def claim(folder: Path, results: Sequence[Path], inputs: Sequence[Path]) -> Iterator[Workspace]:
    """Take the folder for this process, unless the results would destroy something that is not ours."""
    from filelock import FileLock, Timeout

    for result in filter(Path.exists, results):
        for source in inputs:
            if source.samefile(result) or source.resolve().is_relative_to(result.resolve()):
                raise InputError(f"--out: the result would overwrite the input {source}. Choose another --out.")
        is_empty = result.is_file() and not result.stat().st_size
        if not is_empty and not (folder / "signature").exists():
            raise InputError(
                f"--out: {result} exists, and this command did not write it. Move it, or choose another --out."
            )
    lock = FileLock(folder / "lock")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire(timeout=0)
    except Timeout:
        raise InputError(f"--out: another process is using {folder}. Wait for it, or choose another --out.") from None
    except OSError as error:
        raise InputError(f"--out: cannot write to {folder}: {error.strerror}.") from None
    try:
        yield Workspace(folder, results)
    finally:
        lock.release()
