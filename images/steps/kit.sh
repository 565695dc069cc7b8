#!/bin/sh
# `kit.sh TARGET [project]`: makes the kit a command, and tells the linker of the environment's CUDA libraries.
set -eu

echo "$1" >/opt/accelenv/target
cat >/usr/local/bin/accelenv <<'SCRIPT'
#!/bin/sh
exec /opt/accelenv/venv/bin/python -I -m accelenv "$@"
SCRIPT
chmod 755 /usr/local/bin/accelenv
site=$(/opt/env/bin/python -B -I -S -c 'import sysconfig; print(sysconfig.get_path("purelib"))')
echo /opt/accelenv/src/accelenv_guest/on_path >"$site/accelenv-helpers.pth"
if [ -n "${2:-}" ]; then
  # Where `--with-code` and a dev container install the project itself.
  mkdir /opt/project
  touch /opt/project/code.pth
  ln -s /opt/project/code.pth "$site/accelenv-code.pth"
  # shellcheck disable=SC2016
  echo 'PATH=/opt/project/bin:$PATH' >>/etc/profile.d/accelenv.sh
  chmod 777 /workspace # for the results of any user's program
fi
python3 -B -m compileall -q --invalidation-mode checked-hash /opt/accelenv/src/accelenv
# The clone's umask may have kept its files from other users.
find /opt/accelenv -path /opt/accelenv/venv -prune -o ! -perm -o=r -exec chmod a+rX {} +

# Not LD_LIBRARY_PATH, which Kubernetes manifests and Apptainer replace.
find "$site" -maxdepth 3 -path '*/nvidia/*/lib' | sort >/etc/ld.so.conf.d/00-accelenv.conf
ldconfig -X
rm -f /var/cache/ldconfig/aux-cache
