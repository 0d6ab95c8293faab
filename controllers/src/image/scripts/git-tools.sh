#!/bin/sh
# Comes before packages.sh, and gives it the names of those programs that the base lacks for a checkout.
has() { command -v "$1" >/dev/null; }
ssh=openssh-clients
if has apt-get || has apk; then ssh=openssh-client; fi
needs_ssh=$1
set --
has git || set -- git ca-certificates
[ -z "$needs_ssh" ] || has ssh || set -- "$@" "$ssh"
[ $# -gt 0 ] || exit 0
