"""The code of an earlier job: in its snapshot, still in the folder, or from its commit and the saved changes."""

from __future__ import annotations

import os
import stat
from pathlib import Path

from accelenv.base.errors import BadInput, MachineCannot
from accelenv.base.home import Home
from accelenv.jobs.code import changes, tree
from accelenv.jobs.code.changes import Changes
from accelenv.jobs.code.snapshot import Snapshot, SnapshotPlan, listed
from accelenv.jobs.code.tree import Tree
from accelenv.jobs.description import Code
from accelenv.tools import git


def code_of(code: Code, job_folder: Path, home: Home) -> Snapshot | None:
    """Return None if the job had no snapshot and needs none. Raise MachineCannot if the code can't be had."""
    try:
        if code.snapshot and (stored := Snapshot.stored(SnapshotPlan.read(job_folder))):
            return stored
        then = changes.read(job_folder)
    except BadInput as error:
        raise MachineCannot(error.problem) from None
    if code.snapshot and not then.commits:
        raise MachineCannot(f"its snapshot, {code.snapshot}, is damaged or gone.")
    if not then.is_complete:
        raise MachineCannot(f"{code.root} had too many files outside git to note what they were.")
    today = Tree.of(Path(code.root), home.root)
    old, committed = _differences(then, today)
    added = {name for name in today.files if name not in committed and name not in then.digests}
    if not old and not code.snapshot:
        return None
    files = {name: changes.text_of(today.root / name) for name in today.files if name not in added} | old
    texts = {name: content for name, content in files.items() if content is not None}
    return Snapshot(today.root, texts, [name for name in texts if name.endswith(tree.SOURCES)])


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
    for name, digest in then.digests.items():
        content = changes.text_of(today.root / name)
        if digest == changes.DELETED:
            committed.discard(name)
            if content is not None:
                old[name] = None
        elif content is None or changes.digest(content) != digest:
            old[name] = then.content(name)
            if old[name] is None:
                lost.append(name)
    if lost:
        raise MachineCannot(f"these files have changed, and no copy was kept: {listed(sorted(lost))}.")
    return old, committed
