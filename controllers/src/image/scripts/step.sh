#!/bin/sh
# Runs its first argument as a shell command. The second is the step's number.
newline='
'
title=${1#"#!"*"$newline"}
printf '==> step %s: %s\n' "$2" "${title%%"$newline"*}"
if [ "$PWD" = / ] && [ -d "$HOME" ]; then cd "$HOME" || exit; fi
if command -v bash >/dev/null; then exec bash -c "$1"; fi
exec /bin/sh -c "$1"
