#!/bin/sh
# Gives an image what E2B's clients expect of a template: some programs, and the user `user` with a home and sudo.
set -e
missing=
for need in bash:bash curl:curl git:git pgrep:procps ss:iproute2 sudo:sudo; do
    command -v "${need%:*}" >/dev/null || missing="$missing ${need#*:}"
done
# shellcheck disable=SC2086,SC2046
install() {
    if [ -s /var/lib/dpkg/status ]; then
        apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends ca-certificates $missing
    elif [ -d /lib/apk/db ]; then
        apk add --no-cache ca-certificates $missing
    elif [ -d /etc/dnf ]; then
        dnf install -y $(echo $missing | sed 's/iproute2/iproute/; s/procps/procps-ng/')
    else
        false
    fi
}
[ -z "$missing" ] || install || echo "The template goes without:$missing"

mkdir -p /etc/sudoers.d
touch /etc/passwd /etc/group
if ! grep -q '^user:' /etc/passwd; then
    id=1000
    while grep -q "^[^:]*:[^:]*:$id:" /etc/passwd /etc/group; do id=$((id + 1)); done
    echo "user:x:$id:$id::/home/user:$(command -v bash || echo /bin/sh)" >>/etc/passwd
    grep -q '^user:' /etc/group || echo "user:x:$id:" >>/etc/group
    [ ! -f /etc/shadow ] || echo 'user:*:19000:0:99999:7:::' >>/etc/shadow
    mkdir -p /home/user
    [ ! -d /etc/skel ] || cp -a /etc/skel/. /home/user
    chown -hR "$id:$id" /home/user
fi
echo 'user ALL=(ALL:ALL) NOPASSWD: ALL' >/etc/sudoers.d/user
chmod 440 /etc/sudoers.d/user
# The image `host` has the program, and nothing of its configuration.
if command -v sudo >/dev/null && [ ! -e /etc/sudoers ]; then
    printf 'root ALL=(ALL:ALL) ALL\n#includedir /etc/sudoers.d\n' >/etc/sudoers
    chmod 440 /etc/sudoers
    mkdir -p /etc/pam.d
    printf '%s required pam_permit.so\n' auth account session | tee /etc/pam.d/sudo >/etc/pam.d/sudo-i
fi
