#!/bin/sh
# Follows checkout.sh, which ends in the chosen folder. Puts that in /app, and prints its commit last.
#
# The rule is that of `hearth deploy` for a folder: no .env file, private key, LFS pointer or link out of the folder is
# published unless .hearthignore asks for it. Nobody may be watching this build, so such a file fails it.
set -e
path=$3
folder=$(pwd -P)
commit=$(git -C /tmp/checkout rev-parse HEAD)
find . -name .git -prune -exec rm -rf {} +
# An empty repository, so that Git reads the rules from this folder down, and lists what they leave.
git init --quiet --template=
files() { git ls-files --others --exclude-per-directory=.hearthignore "$@"; }

# Turns paths from `find` into rules that name just those files.
as_rules() { sed -e 's/^\.//' -e 's/[][*?\\ ]/\\&/g'; }

# As `hearth deploy` does, takes only a rule such as `!.env` or `!*.pem` as asking for a file, and none such as `!dist/**`.
asked=.hearthignore-asked
find . -name "$asked" -prune -exec rm -rf {} +
find . -name .hearthignore -type f | while IFS= read -r file; do
    LC_ALL=C grep -E "^($(printf '\357\273\277'))?!.*[[:alnum:]][^/]*\$" "$file" >"$file-asked" || true
done

# Fails if any file that the rules on standard input name would be published.
refuse() {
    cat >/tmp/rules
    [ -s /tmp/rules ] || return 0
    git ls-files --others --ignored --exclude-from=/tmp/rules --exclude-per-directory="$asked" >/tmp/unasked
    found=$(files | cat - /tmp/unasked | LC_ALL=C sort | uniq -d | head -n 5 | tr '\n' ' ')
    [ -n "$found" ] || return 0
    echo "$1: ${found% }. In .hearthignore, NAME leaves a file out, and !NAME publishes it as it is."
    exit 1
}

private_keys() {
    begin='-----BEGIN [A-Z0-9 ]*PRIVATE KEY( BLOCK)?-----|^PuTTY-User-Key-File-|AGE-SECRET-KEY-1|client-key-data: *LS0t'
    git grep --no-index -lIE -e "$begin" | while IFS= read -r file; do
        case /$file in */vendor/*) continue ;; esac
        if grep -E -A 4 -e "$begin" "./$file" | grep -qE '[A-Za-z0-9+/]{40}'; then printf './%s\n' "$file"; fi
    done
}

links_out() {
    find . -type l | while IFS= read -r link; do
        case $(readlink "$link") in /*) continue ;; esac
        [ -e "$link" ] || continue
        case $(readlink -f "$link")/ in "$folder"/*) ;; *) printf '%s\n' "$link" ;; esac
    done
}

{
    printf '%s\n' '*.env' '.env[!A-Za-z]*' .envrc '!*.example' '!*.sample' '!*.template' '!*.dist' '*.p12' '*.pfx' '*.jks'
    private_keys | as_rules
    printf '%s\n' '!*/' '!**/node_modules/**' '!**/site-packages/**'
} | refuse "The repository has a .env file or a private key"
unfetched="Git LFS did not give these files"
command -v git-lfs >/dev/null || unfetched="These files need git-lfs, which the base lacks"
lfs_pointers | as_rules | refuse "$unfetched"
links_out | as_rules | refuse "These links lead out of the folder $path"

find . -name "$asked" -exec rm {} +
files -z --ignored >/tmp/ignored
xargs -0 rm -f -- </tmp/ignored
rm -rf .git /app
# Git has no empty folders, so these have just been emptied.
if [ -s /tmp/ignored ]; then find . -mindepth 1 -depth -type d -exec rmdir {} + 2>/dev/null || true; fi
mkdir /app
cp -a ./. /app
find /app -type l | while IFS= read -r link; do
    [ -e "$link" ] || printf 'The link %s leads to %s, which is not in the source.\n' "$link" "$(readlink "$link")"
done
echo "==> commit $commit"
