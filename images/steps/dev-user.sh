#!/bin/sh
# `dev-user.sh UID GID`: gives the image's user these ids, even if another account has them.
set -eu

# First in the file, because ssh and git look the user up by number.
sed -i -e "1i user:x:$1:$2::/home/user:/bin/bash" -e '/^user:/d' /etc/passwd
sed -i "s/^user:x:[0-9]*:/user:x:$2:/" /etc/group
# Not chown: a rootless build can't give files to a high id, and the layer would hold the environment a second time.
# pip needs to write only to the folders.
chmod -R a+rwX /home/user
find /opt/env -type d -exec chmod a+w {} +
# A project's dev container follows the project's lock.
if [ -d /opt/kernel ]; then find /opt/kernel /opt/project /opt/accelenv/envs -type d -exec chmod a+w {} +; fi
