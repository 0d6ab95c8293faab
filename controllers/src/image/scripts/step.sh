#!/bin/sh
# Runs its first argument as a shell command. The second is the step's number.
printf '==> step %s: %s\n' "$2" "$1"
if [ "$PWD" = / ] && [ -d "$HOME" ]; then cd "$HOME" || exit; fi
if command -v bash >/dev/null; then exec bash -c "$1"; fi
exec /bin/sh -c "$1"
