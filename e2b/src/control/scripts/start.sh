#!/bin/sh
# Runs a template's command. If that leaves a server in the background, it then waits until the second one succeeds.
if [ "$PWD" = / ] && [ -d "$HOME" ]; then cd "$HOME" || exit; fi
shell=$(command -v bash || echo /bin/sh)
"$shell" -l -c "$1" || exit
until [ $# -lt 2 ] || "$shell" -l -c "$2" >/dev/null 2>&1; do sleep 0.1; done
