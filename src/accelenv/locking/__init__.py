"""The one locker: `locker.lock(request, tools)` returns a `Resolution`. It prints nothing and writes no project file.

For each target and platform, `search` tries Pythons and dates, `attempt` solves one of them, and `contents` makes the
lock.
"""
