"""`accelenv step`: one node's part of a job. It needs only the standard library, because a target's Python runs it."""
