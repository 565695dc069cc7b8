#!/bin/sh
# `environment.sh TARGET [GPU_LAYER]`: installs at /opt/env, through the code of `accelenv install`, and sets the
# GPU libraries apart.
set -eu
# shellcheck source=images/steps/mirrors.sh
. "$(dirname "$0")/mirrors.sh"

if [ -s /run/secrets/vendor ]; then ACCELENV_INDEX_PYTORCH_XPU=$(cat /run/secrets/vendor); fi
export ACCELENV_INDEX_PYTORCH_XPU="${ACCELENV_INDEX_PYTORCH_XPU:-}"
ACCELENV_HOME=/opt/build PYTHONPATH=/build/src SOURCE_DATE_EPOCH=1 \
  /opt/installer/bin/python -m accelenv.images.populate "$@"
rm -rf /opt/build
