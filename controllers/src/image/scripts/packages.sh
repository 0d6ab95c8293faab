#!/bin/sh
# Installs the packages that the arguments name, with the base's package manager, and leaves no cache behind.
set -e
has() { command -v "$1" >/dev/null; }
echo "==> packages: $*"
if has apt-get; then
    export DEBIAN_FRONTEND=noninteractive
    apt-get -q update
    apt-get -q -y -o Dpkg::Use-Pty=0 --no-install-recommends install "$@"
    apt-get clean
    rm -rf /var/lib/apt/lists/*
elif has apk; then
    apk add --no-cache "$@"
else
    for manager in dnf microdnf yum; do
        if has $manager; then
            $manager -y install "$@"
            exec $manager clean all
        fi
    done
    echo "The base has none of apt-get, apk, dnf, microdnf and yum. Install the packages in a run step."
    exit 127
fi
