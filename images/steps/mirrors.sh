# shellcheck shell=sh
# Sourced by the steps that download. Each secret is optional, and none is written to a layer.
if [ -s /run/secrets/ca ]; then
  export SSL_CERT_FILE=/run/secrets/ca PIP_CERT=/run/secrets/ca REQUESTS_CA_BUNDLE=/run/secrets/ca
fi
if [ -s /run/secrets/pip ]; then export PIP_CONFIG_FILE=/run/secrets/pip; fi
if [ -s /run/secrets/condarc ]; then export CONDARC=/run/secrets/condarc; fi
export DEBIAN_FRONTEND=noninteractive PYTHONDONTWRITEBYTECODE=1

apt_get() {
  if [ -s /run/secrets/ca ]; then
    # apt downloads as a user of its own, who can't read a secret.
    set -- -o Acquire::https::CaInfo=/run/secrets/ca -o APT::Sandbox::User=root "$@"
  fi
  if [ -s /run/secrets/apt ]; then
    set -- -o Dir::Etc::sourcelist=/run/secrets/apt -o Dir::Etc::sourceparts=/etc/apt/accelenv.d "$@"
  fi
  apt-get -qq -o APT::Update::Error-Mode=any "$@"
}

apt_install() {
  mkdir -p /etc/apt/accelenv.d
  apt_get update
  apt_get install -y --no-install-recommends "$@"
}

# Logs and caches hold the time of the build.
apt_clean() {
  rm -rf /var/lib/apt/lists/* /var/cache/apt/* /var/cache/debconf/*-old /var/cache/ldconfig/aux-cache \
    /var/lib/dpkg/*-old /var/log/apt /var/log/*.log
}
