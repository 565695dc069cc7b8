#!/usr/bin/env bash
# Building a CUDA image takes about 35 GB, and a hosted runner promises 14. Remove toolchains that we don't use.
set -euo pipefail
[[ ${RUNNER_ENVIRONMENT:-} == github-hosted ]] || exit 0
sudo rm -rf /usr/local/lib/android /usr/share/dotnet /usr/share/swift /usr/local/.ghcup /usr/lib/jvm /opt/hostedtoolcache
docker image prune --all --force >/dev/null
df -h /
