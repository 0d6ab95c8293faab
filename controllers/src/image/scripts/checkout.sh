#!/bin/sh
# Checks a repository out in /tmp/checkout, with its submodules and the files that Git LFS holds. publish.sh follows it.
# `installer` is packages.sh, or empty on a base to which no package can be added.
set -e
url=$1 ref=$2 path=$3 keys=$4 installer=$5
echo "==> source: $url at $ref"
export HOME=/tmp/git-home GIT_TERMINAL_PROMPT=0 GIT_ALLOW_PROTOCOL=http:https:ssh:git GIT_LFS_SKIP_SMUDGE=1
mkdir -p $HOME
git config --global init.defaultBranch main
git config --global core.quotePath false

# Whether a program is there, after an attempt to install its package.
ensure() {
    command -v "$1" >/dev/null || [ -z "$installer" ] || /bin/sh -c "$installer" packages "$2" || true
    command -v "$1" >/dev/null
}

# The Secret's values, without what editors and Windows add. ssh refuses a key whose last line has no end.
mark=$(printf '\357\273\277')
for key in ssh-privatekey known_hosts username password; do
    [ ! -e "$keys/$key" ] || (umask 077 && { cat "$keys/$key" && echo; } | tr -d '\r' | sed "1s/^$mark//" >$HOME/$key)
done
export GIT_SSH_COMMAND="ssh -o BatchMode=yes -o StrictHostKeyChecking=yes -o UserKnownHostsFile=$HOME/known_hosts -i $HOME/ssh-privatekey"
[ ! -e "$keys/ca.crt" ] || export GIT_SSL_CAINFO="$keys/ca.crt"

server=${url#*://}
server=${server%%/*}
host=${server#*@}
host=${host%%:*}
case $url in
http://* | https://*) web=${url%%://*}://$server ;;
*) web=https://$host ;;
esac
if [ -e $HOME/password ]; then
    # For this server alone, and not for others that its submodules name.
    git config --global "credential.$web.helper" \
        "!answer() { printf 'username=%s\npassword=%s\n' \"\$(cat $HOME/username 2>/dev/null || echo git)\" \"\$(cat $HOME/password)\"; }; answer"
fi

start() {
    cd /
    rm -rf /tmp/checkout
    git init --quiet "$@" /tmp/checkout
    cd /tmp/checkout
    git remote add origin "$url"
}
fetch_shallow() { git fetch --quiet --depth 1 origin "$ref" 2>/dev/null; }
start
if ! fetch_shallow; then
    # A repository can fetch only from one with the same hash function, which the length of an ID tells.
    ids=$(git ls-remote origin HEAD "$ref")
    if printf '%s\n' "$ids" "$ref" | grep -qE '^[0-9a-f]{64}([[:space:]]|$)'; then start --object-format=sha256; fi
    # A server of plain files cannot give a shallow copy.
    fetch_shallow || git fetch --quiet origin "$ref"
fi
git checkout --quiet FETCH_HEAD

if [ -e .gitmodules ]; then
    if [ ! -e $HOME/ssh-privatekey ]; then
        # With no key, a submodule that names this server by SSH is fetched as its parent was.
        git config --global --add "url.$web/.insteadOf" "git@$host:"
        git config --global --add "url.$web/.insteadOf" "ssh://git@$host/"
    elif command -v apt-get >/dev/null || command -v apk >/dev/null; then
        ensure ssh openssh-client || true
    else
        ensure ssh openssh-clients || true
    fi
    git submodule --quiet update --init --recursive
fi

[ -d "./$path" ] || { echo "The repository has no folder $path." && exit 1; }
top=$(pwd -P)
folder=$(cd "./$path" && pwd -P)
case $folder/ in "$top"/*) ;; *) echo "The folder $path is a link that leads out of the repository." && exit 1 ;; esac

lfs_pointers() {
    find . -name .git -prune -o -type f -size -1024c -exec grep -lE '^oid sha256:[0-9a-f]{64}' {} + | while IFS= read -r file; do
        if head -n 1 "$file" | grep -q '^version https://git-lfs.github.com/spec/v1'; then printf '%s\n' "$file"; fi
    done
}
cd "$folder"
if [ -n "$(lfs_pointers)" ] && ensure git-lfs git-lfs; then
    git lfs install --skip-repo >/dev/null
    # What could not be fetched stays a pointer, which publish.sh refuses.
    git lfs pull --include "$(git rev-parse --show-prefix)**" || true
    git submodule --quiet foreach --recursive 'git lfs pull || true'
fi
