#!/bin/sh
# Puts one folder of a repository in /app, and prints its commit last.
set -e
url=$1 ref=$2 path=$3 keys=$4
echo "==> source: $url at $ref"
export HOME=/tmp/git-home GIT_TERMINAL_PROMPT=0 GIT_ALLOW_PROTOCOL=http:https:ssh:git
mkdir -p $HOME
export GIT_SSH_COMMAND="ssh -o BatchMode=yes -o StrictHostKeyChecking=yes -o UserKnownHostsFile=$keys/known_hosts -i $HOME/key"
# ssh refuses a key whose last line has no end.
[ ! -e "$keys/ssh-privatekey" ] || (umask 077 && { cat "$keys/ssh-privatekey" && echo; } >$HOME/key)
[ ! -e "$keys/ca.crt" ] || export GIT_SSL_CAINFO="$keys/ca.crt"
if [ -e "$keys/password" ]; then
    # For this server alone, and not for those that its submodules name.
    server=${url#*://}
    git config --global "credential.${url%%://*}://${server%%/*}.helper" \
        "!answer() { printf 'username=%s\npassword=%s\n' \"\$(cat $keys/username 2>/dev/null || echo git)\" \"\$(cat $keys/password)\"; }; answer"
fi
git -c init.defaultBranch=main init --quiet /tmp/checkout
cd /tmp/checkout
git remote add origin "$url"
# A server of plain files cannot give a shallow copy.
git fetch --quiet --depth 1 origin "$ref" 2>/dev/null || git fetch --quiet origin "$ref"
git checkout --quiet FETCH_HEAD
git submodule --quiet update --init --recursive
commit=$(git rev-parse HEAD)
find . -name .git -prune -exec rm -rf {} +
[ -d "./$path" ] || { echo "The repository has no folder $path." && exit 1; }
rm -rf /app
mkdir /app
cp -a "./$path/." /app
echo "==> commit $commit"
