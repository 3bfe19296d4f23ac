"""A checkpoint folder: its manifest and its lock.

Every later release must open version 1, which docs/sweep.md describes.
"""

import contextlib
import hashlib
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

VERSION = 1
_MANIFEST, _UNFINISHED, _LOCK = "sweep.json", "sweep.json.tmp", "sweep.lock"


def as_folder(directory: Any) -> Path:
    if not isinstance(directory, str | os.PathLike) or directory == "":
        raise ValueError(f"checkpoint_dir must be the path of a folder, not {directory!r}.")
    folder = Path(directory).expanduser().absolute()
    # `Path` drops one of a URL's two slashes, and Orbax puts it back after any "gs:".
    if re.search(r"^[a-zA-Z][\w+.-]+:/|://", os.fspath(directory)) or "gs:/" in f"{folder}/":
        raise ValueError(
            f"checkpoint_dir must be the path of a folder, but {directory} reads as a URL. "
            "Use a local or mounted disk, and no folder whose name ends with 'gs:'."
        )
    if "\\" in str(folder):  # Orbax would write to another folder
        raise ValueError(f"The path of checkpoint_dir cannot hold a backslash, as {folder} does.")
    return folder


def damaged(folder: Path, cause: str, remedy: str = "Use another folder.") -> ValueError:
    return ValueError(f"The checkpoint in {folder} is damaged: {cause}. {remedy}")


def different(folder: Path, cause: str) -> ValueError:
    return ValueError(
        f"{folder} holds a different sweep: {cause}. Repeat the original call, or use another "
        "folder. load_sweep reads the saved runs."
    )


def _checksum(content: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def read_manifest(folder: Path) -> dict[str, Any] | None:
    """None if the folder is absent or still empty."""
    if not folder.exists():
        return None
    if not folder.is_dir():
        raise ValueError(f"checkpoint_dir must be a folder, but {folder} is a file.")
    names = {path.name for path in folder.iterdir()} - {_UNFINISHED, _LOCK, "lost+found"}
    if not names:
        return None
    if _MANIFEST not in names:
        raise ValueError(
            f"{folder} holds other files, such as {min(names)}, and no {_MANIFEST}. "
            "Use an empty or new folder."
        )
    is_newer = False
    with contextlib.suppress(ValueError, KeyError, TypeError):
        stored = json.loads((folder / _MANIFEST).read_bytes())
        is_newer = stored["version"] > VERSION
        if not is_newer and stored["checksum"] == _checksum(stored["content"]):
            return stored["content"]
    if is_newer:
        raise ValueError(
            f"{folder} has format version {stored['version']}, and this release reads up to "
            f"{VERSION}. Upgrade jaxopt-models."
        )
    raise damaged(folder, f"{_MANIFEST} has been changed, or was not written by a sweep")


def write_manifest(folder: Path, content: dict[str, Any]) -> None:
    """All of it or nothing, also after a power cut."""
    stored = {"version": VERSION, "checksum": _checksum(content), "content": content}
    with (folder / _UNFINISHED).open("w") as file:
        json.dump(stored, file, indent=1)
        file.flush()
        os.fsync(file.fileno())
    (folder / _UNFINISHED).replace(folder / _MANIFEST)


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[dict[str, Any] | None]:
    """Be the folder's only writer, and get its manifest. The system unlocks it if we are killed."""
    import fcntl

    read_manifest(folder)  # so as to leave nothing in a folder that is not ours
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / _LOCK).open("a") as lock:
        try:
            # Unlike `lockf`, this also keeps out the other threads of a process.
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise ValueError(
                f"Another sweep is writing to {folder}. Wait for it, or use another folder."
            ) from None
        try:
            yield read_manifest(folder)
        finally:
            fcntl.flock(lock, fcntl.LOCK_UN)  # a forked child would otherwise keep it
