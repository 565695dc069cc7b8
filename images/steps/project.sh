#!/bin/sh
# `project.sh TARGET`: puts a project's packages, locked in /project, on top of the target's image.
set -eu
# shellcheck source=images/steps/mirrors.sh
. /usr/local/share/accelenv/mirrors.sh

if grep -q '^git = ' /project/accelenv.lock; then
  apt_install git
  apt_clean
fi
if [ -s /run/secrets/vendor ]; then ACCELENV_VENDOR_INDEX=$(cat /run/secrets/vendor); fi
export ACCELENV_VENDOR_INDEX="${ACCELENV_VENDOR_INDEX:-}"
HOME=/opt/build ACCELENV_HOME=/opt/build PYTHONPATH=/opt/accelenv/src SOURCE_DATE_EPOCH=1 \
  /opt/installer/bin/python -m accelenv.runtimes.images.extend "$1" /project
rm -rf /opt/build /opt/accelenv/envs/_local
find /opt/env -user 0 -exec chown --no-dereference 1000:1000 {} +
