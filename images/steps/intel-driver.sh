#!/bin/sh
# Intel's user-space GPU driver. Debian has no current one, so this needs Ubuntu 24.04.
set -eu
# shellcheck source=images/steps/mirrors.sh
. "$(dirname "$0")/mirrors.sh"

if [ ! -s /run/secrets/apt ]; then # with a mirror, that is expected to carry Intel's packages too
  apt_install software-properties-common gpg gpg-agent
  add-apt-repository --yes --no-update ppa:kobuk-team/intel-graphics
  apt_get purge -y --auto-remove software-properties-common gpg gpg-agent
fi
# libze-dev has the headers that torch.compile's kernels are built with.
apt_install libze1 libze-dev libze-intel-gpu1 intel-opencl-icd intel-ocloc
apt_clean
