#!/bin/sh
# As root, copies FROM in the staged archive to TO, for OWNER and with MODE. USER's home is where it starts by default.
set -e
from=/.hearth-staged/$1 to=$2 owner=$3 mode=$4 user=${5%%:*}
printf '==> step %s: copy %s to %s\n' "$6" "$1" "$to"
if [ "$PWD" = / ] && [ -f /etc/passwd ]; then
    while IFS=: read -r name _ id _ _ home _; do
        if [ "$name" = "$user" ] || [ "$id" = "$user" ]; then cd "$home"; break; fi
    done </etc/passwd
fi
case $owner in
*:*) ;;
*) owner=$owner:$(id -g "$owner" 2>/dev/null || echo "$owner") ;;
esac
case $to in
/*) ;;
*) to=$PWD/$to ;;
esac

make_folder() {
    [ ! -d "$1" ] || return 0
    make_folder "$(dirname "$1")"
    [ -d "$1" ] || { mkdir "$1" && chown "$owner" "$1"; }
}

if [ -d "$from" ] && [ ! -L "$from" ]; then
    make_folder "$to"
else
    case $to in
    */) make_folder "$to" ;;
    *) make_folder "$(dirname "$to")" ;;
    esac
fi
chown -hR "$owner" "$from"
[ -z "$mode" ] || [ -L "$from" ] || chmod -R "$mode" "$from"
if [ -d "$from" ] && [ ! -L "$from" ]; then
    # One by one, so that a folder which is there already keeps its own owner and mode.
    find "$from" -mindepth 1 -maxdepth 1 -exec cp -af {} "$to/" \;
else
    cp -af "$from" "$to"
fi
rm -rf /.hearth-staged
