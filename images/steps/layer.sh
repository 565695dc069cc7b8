#!/bin/sh
# `layer.sh TARGET`: adds the wheels of the lock in /build/envs that /opt/env lacks.
set -eu

HOME=/opt/build sh "$(dirname "$0")/environment.sh" "$1"
find /opt/env -user 0 -exec chown --no-dereference 1000:1000 {} +
