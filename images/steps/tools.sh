#!/bin/sh
# Two virtual environments from one lock: the installer's, and the kit's, which goes into the image.
set -eu
# shellcheck source=images/steps/mirrors.sh
. "$(dirname "$0")/mirrors.sh"

apt_install python3-pip python3-venv
python3 -m venv --without-pip /opt/accelenv/venv
python3 -m pip --python /opt/accelenv/venv/bin/python install --quiet --no-cache-dir --no-compile \
  --require-hashes --only-binary :all: --requirement "$(dirname "$0")/kit.lock"
python3 -m compileall -q --invalidation-mode checked-hash /opt/accelenv/venv/lib
cp -a /opt/accelenv/venv /opt/installer

# These two take 100 MB, and only a project's dev container solves or installs.
python3 -m pip --python /opt/accelenv/venv/bin/python uninstall --quiet --yes uv py-rattler
echo /opt/accelenv/src >"$(echo /opt/accelenv/venv/lib/python3*/site-packages)/accelenv.pth"
find /opt/accelenv -exec touch --no-dereference --date=@0 {} +
