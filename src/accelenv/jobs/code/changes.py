"""How the code differed from its commit at submission: a diff for people, and the files that `rerun` restores."""

from __future__ import annotations

import base64
import difflib
import hashlib
import json
import os
import re
import stat
from dataclasses import asdict, dataclass, field
from pathlib import Path

from accelenv.base import secrets
from accelenv.base.errors import BadInput, MachineCannot
from accelenv.base.home import Home
from accelenv.base.textfiles import read_json, require_format, write_files
from accelenv.jobs.code import tree
from accelenv.jobs.code.snapshot import Snapshot, SnapshotPlan, listed
from accelenv.jobs.code.tree import Tree
from accelenv.jobs.description import Code
from accelenv.tools import git

FORMAT = 1
DIFF = "changes.diff"
_DELETED = "deleted"
_FILE = "changes.json"
_MOST_SAVED = 10**6  # bytes, for each job
_MOST_READ = 100 * 10**6
_OF_THE_ENVIRONMENT = ("pyproject.toml", "environment.yml", "environment.yaml", "pixi.toml")  # a relock edits them
_SECRET_FILE = r"(?i)(.*/)?(\.env[^/]*|[^/]*\.(env|pem|key)|\.?netrc|\.pypirc|[^/]*(secret|credential|token\b)[^/]*)"
_SECRET_TEXT = r"""(?i)PRIVATE KEY-----|(secret|passw(or)?d|api[_-]?key|_key)\w*["']?\s*[:=]\s*["']?[\w/+-]{6}"""
_ABOUT_LANGUAGE = r"(?i)\b\w*(pad|eos|bos|unk|sep|cls|mask|next|start|end)_token"


@dataclass
class Changes:
    commits: dict[str, str] = field(default_factory=dict)  # by the folder of each repository
    digests: dict[str, str] = field(default_factory=dict)  # of each text file that no commit has as it is
    saved: dict[str, str] = field(default_factory=dict)  # in base64, those with no secret, while there is room
    is_complete: bool = True  # false if there were too many files to look at

    def content(self, name: str) -> bytes | None:
        return base64.b64decode(self.saved[name]) if name in self.saved else None


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _text_of(path: Path) -> bytes | None:
    """Return None for data, which is binary or large, and for what can't be read."""
    try:
        if not path.is_file() or path.stat().st_size > tree.LARGEST_FILE:
            return None
        with path.open("rb") as file:
            start = file.read(8000)
            return start + file.read() if tree.is_text(start) else None
    except OSError:
        return None


def record(code: Tree, folder: Path) -> tuple[str | None, list[str]]:
    """Write the changes in a job's folder. Return the commit, and the names of the uncommitted files."""
    commits = {inner: commit for inner in code.repositories if (commit := git.head(code.root / inner))}
    differing = {
        os.path.join(inner, name): (inner, name)
        for inner, commit in commits.items()
        for name in git.differing(code.root / inner, commit)
    }
    if "" in commits:
        uncommitted = names = sorted({*differing, *code.untracked})
    else:
        uncommitted = code.files if code.repositories else []
        names = [name for name in code.files if name.endswith(tree.SOURCES) and name not in _OF_THE_ENVIRONMENT]
    # No commit has what a link leads to. Beside its code, such a folder often holds results.
    names = [*names, *(name for name in code.linked if name.endswith(tree.SOURCES) and not name.endswith(".json"))]
    names += [name for name in code.files if code.real_name(name) is None and name not in names]
    changes = Changes(commits, is_complete=len(names if commits else code.files) <= tree.MOST_FILES)
    kept = {*code.files, *code.linked}
    diff, room, unread = [], _MOST_SAVED, _MOST_READ
    # Code comes first, so that a folder of results can't take its room.
    for name in sorted(names, key=lambda name: not name.endswith(tree.SOURCES))[: tree.MOST_FILES]:
        exists = os.path.lexists(code.root / name)
        content = _text_of(code.root / name) if exists else b""
        if content is None or tree.is_lock(name) or (name not in kept and os.path.islink(code.root / name)):
            diff.append(f"# {name}: left out, as data or a lock\n")
            continue
        if (unread := unread - len(content)) < 0:
            changes.is_complete &= not name.endswith(tree.SOURCES)
            break
        changes.digests[name] = _digest(content) if exists else _DELETED
        if not code.repositories:
            continue
        inner, own_name = differing.get(name, ("", ""))
        before = (own_name and git.content_at(code.root / inner, commits[inner], own_name)) or b""
        if len(content) + len(before) > room:
            diff.append(f"# {name}: left out, for its size\n")
        elif _may_hold_secret(name, content):
            diff.append(f"# {name}: left out, because it may hold a secret\n")
        else:
            room -= len(content) + len(before)
            changes.saved[name] = base64.b64encode(content).decode()
            is_shown = not _may_hold_secret(name, before)
            diff.append(_diff(name, before, content) if is_shown else f"# {name}: left out, for an earlier secret\n")
    files: dict[Path, str | bytes] = {folder / _FILE: json.dumps({"format": FORMAT, **asdict(changes)})}
    if uncommitted:
        files[folder / DIFF] = "".join(diff)
    write_files(files)
    return commits.get(""), uncommitted[: tree.MOST_FILES]


def copy(earlier: Path, folder: Path) -> None:
    write_files({folder / name: (earlier / name).read_bytes() for name in (_FILE, DIFF) if (earlier / name).exists()})


def _read(folder: Path) -> Changes:
    path = folder / _FILE
    document = read_json(path)
    try:
        require_format(document.pop("format"), FORMAT, path)
        changes = Changes(**document)
        kept = [name for name in changes.saved if changes.digests[name] != _DELETED]
        if all(_digest(changes.content(name) or b"") == changes.digests[name] for name in kept):
            return changes
    except (AttributeError, KeyError, TypeError, ValueError):
        pass
    raise BadInput(f"{path} is damaged.")


def _may_hold_secret(name: str, content: bytes) -> bool:
    text = re.sub(_ABOUT_LANGUAGE, "word", content.decode(errors="replace"))
    return bool(re.fullmatch(_SECRET_FILE, name) or re.search(_SECRET_TEXT, text)) or secrets.hidden(text) != text


def _diff(name: str, before: bytes, after: bytes) -> str:
    old, new = (each.decode(errors="replace").splitlines(keepends=True) for each in (before, after))
    lines = difflib.unified_diff(old, new, f"a/{name}" if old else "/dev/null", f"b/{name}" if new else "/dev/null")
    return "".join(line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines)


def restored(code: Code, job_folder: Path, home: Home) -> Snapshot | None:
    """The code of an earlier job: in its snapshot, still in the folder, or from its commit and the saved changes.

    Return None if the job had no snapshot and needs none. Raise MachineCannot if the code can't be had.
    """
    try:
        if code.snapshot and (stored := Snapshot.stored(SnapshotPlan.read(job_folder))):
            return stored
        then = _read(job_folder)
    except BadInput as error:
        raise MachineCannot(error.problem) from None
    if code.snapshot and not then.commits:
        raise MachineCannot(f"its snapshot, {code.snapshot}, is damaged or gone.")
    if not then.is_complete:
        raise MachineCannot(f"{code.root} had too many files outside git to note what they were.")
    today = Tree.of(Path(code.root), home.root)
    old, committed = _differences(then, today)
    if not old and not code.snapshot:
        return None
    known = [name for name in (*today.files, *today.linked) if name in committed or name in then.digests]
    files = {name: _text_of(today.root / name) for name in known} | old
    files |= {name: old[real] for name in known if (real := today.real_name(name) or name) in old and name not in old}
    texts = {name: content for name, content in files.items() if content is not None}
    return Snapshot(today.root, texts, [name for name in texts if name.endswith(tree.SOURCES)], today.links)


def _differences(then: Changes, today: Tree) -> tuple[dict[str, bytes | None], set[str]]:
    """Return the earlier content of each text file that differs today, and the names that the commits have."""
    old: dict[str, bytes | None] = {}
    committed, lost = set(), []
    for inner, commit in then.commits.items():
        folder = today.root / inner
        if not git.has_commit(folder, commit):
            raise MachineCannot(f"git is missing, or doesn't find the commit {commit} in {folder}.")
        files = git.files_at(folder, commit)
        committed |= {os.path.join(inner, name) for name in files}
        for name in files.keys() & set(git.differing(folder, commit)):
            (mode, size), whole_name = files[name], os.path.join(inner, name)
            if whole_name in then.digests or tree.is_lock(whole_name) or size > tree.LARGEST_FILE:
                continue
            content = None if stat.S_ISLNK(mode) else git.content_at(folder, commit, name)
            if content is None:
                lost.append(whole_name)
            elif tree.is_text(content) and len(content) <= tree.LARGEST_FILE:
                old[whole_name] = content
    for name, earlier in then.digests.items():
        content = _text_of(today.root / name)
        if earlier == _DELETED:
            committed.discard(name)
            if content is not None:
                old[name] = None
        elif content is None or _digest(content) != earlier:
            old[name] = then.content(name)
            if old[name] is None:
                lost.append(name)
    if lost:
        raise MachineCannot(f"these files have changed, and no copy was kept: {listed(sorted(lost))}.")
    return old, committed
