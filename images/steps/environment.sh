#!/bin/sh
# `environment.sh TARGET [GPU_LAYER]`: installs at /opt/env, through the code of `accelenv install`, and sets the
# GPU libraries apart.
set -eu
# shellcheck source=images/steps/mirrors.sh
. "$(dirname "$0")/mirrors.sh"

if [ -s /run/secrets/vendor ]; then ACCELENV_VENDOR_INDEX=$(cat /run/secrets/vendor); fi
export ACCELENV_VENDOR_INDEX="${ACCELENV_VENDOR_INDEX:-}"
# /built, if it is mounted, outlasts the build, so that no package is compiled twice.
built=/opt/build/cache/sources/built
if [ -d /built ]; then mkdir -p "$built" && cp -a /built/. "$built"; fi
ACCELENV_HOME=/opt/build PYTHONPATH=/build/src SOURCE_DATE_EPOCH=1 \
  /opt/installer/bin/python -m accelenv.runtimes.images.populate "$@"
if [ -d /built ]; then cp -a --update "$built/." /built; fi
rm -rf /opt/build
