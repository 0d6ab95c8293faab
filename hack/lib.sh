# shellcheck shell=bash
# Shared by the scripts here. They run from the top of the repository.

target=${CARGO_TARGET_DIR:-$PWD/target}
tools=$target/tools

# What it takes to compile Hearth, and to run it.
build_packages=(build-essential libprotobuf-dev protobuf-compiler)
run_packages=(ca-certificates curl e2fsprogs nftables python3)

fail() {
    echo "$0: $*" >&2
    exit 1
}

as_root() {
    if [[ $EUID -eq 0 ]]; then "$@"; else sudo "$@"; fi
}

# Installs those of the given Debian packages that are missing.
need_packages() {
    local package missing=()
    if ! command -v apt-get >/dev/null; then
        echo "This is not Debian or Ubuntu. Hearth needs your system's equivalent of: $*" >&2
        return
    fi
    for package in "$@"; do
        [[ $(dpkg-query --show --showformat='${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
            missing+=("$package")
    done
    [[ ${#missing[@]} -gt 0 ]] || return 0
    echo "Installing ${missing[*]}" >&2
    # Only the programs are wanted, so the services that come with them are kept from
    # starting, now and at boot.
    local services=()
    [[ " ${missing[*]} " != *" etcd-server "* ]] || services+=(etcd.service)
    [[ " ${missing[*]} " != *" docker-registry "* ]] || services+=(docker-registry.service)
    [[ " ${missing[*]} " != *" containerd "* ]] || services+=(containerd.service)
    [[ " ${missing[*]} " != *" iperf3 "* ]] || services+=(iperf3.service)
    [[ " ${missing[*]} " != *" nginx "* ]] || services+=(nginx.service)
    [[ " ${missing[*]} " != *" prometheus "* ]] || services+=(prometheus.service)
    [[ " ${missing[*]} " != *" prometheus-alertmanager "* ]] || services+=(prometheus-alertmanager.service)
    [[ -d /run/systemd/system ]] || services=()
    [[ ${#services[@]} -eq 0 ]] || as_root systemctl --quiet mask --runtime "${services[@]}"
    as_root apt-get update -qq
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "${missing[@]}" >/dev/null
    if [[ ${#services[@]} -gt 0 ]]; then
        as_root systemctl --quiet unmask --runtime "${services[@]}"
        as_root systemctl --quiet disable "${services[@]}"
    fi
}

need_build_tools() {
    command -v cargo >/dev/null || fail "cargo is missing; install Rust with rustup"
    need_packages "${build_packages[@]}" "${run_packages[@]}" "$@"
}

# Puts kubectl and kube-apiserver 1.34, and helm 4, first on PATH. Distributions package older ones.
need_kubernetes() {
    local bin=$tools/kubernetes/bin program arch
    PATH=$bin:$PATH
    [[ ! -x $bin/kubectl || ! -x $bin/kube-apiserver || ! -x $bin/helm ]] || return 0
    if command -v micromamba >/dev/null; then
        micromamba create --quiet --yes --prefix "$tools/kubernetes" --channel conda-forge \
            'kubernetes-client=1.34' 'kubernetes-server=1.34' 'kubernetes-helm=4' >/dev/null
    else
        arch=$(dpkg --print-architecture)
        for program in kubectl kube-apiserver; do
            download "https://dl.k8s.io/release/v1.34.3/bin/linux/$arch/$program" "$bin/$program"
            chmod +x "$bin/$program"
        done
        download "https://get.helm.sh/helm-v4.0.0-linux-$arch.tar.gz" "$tools/helm.tar.gz"
        tar --extract --file "$tools/helm.tar.gz" --directory "$bin" --strip-components 1 "linux-$arch/helm"
    fi
    hash -r
}

# The rest of Kubernetes, to compare with. Only conda-forge's packages bring it along.
need_kubelet() {
    local program
    need_packages containerd containernetworking-plugins runc
    for program in kubelet kube-scheduler kube-controller-manager; do
        command -v "$program" >/dev/null ||
            fail "there is no $program; install micromamba and remove $tools/kubernetes"
    done
}

# Puts an S3 server on PATH.
need_minio() {
    local bin=$tools/minio/bin
    PATH=$PATH:$bin
    [[ ! -x $bin/minio ]] || return 0
    command -v micromamba >/dev/null || fail "the tests get their S3 server from conda-forge; install micromamba, or put minio in $bin"
    micromamba create --quiet --yes --prefix "$tools/minio" --channel conda-forge minio-server >/dev/null
}

# Puts sops and age on PATH, and Docker's docker-compose, with which `hearth compose config` is compared.
need_compose_tools() {
    local bin=$tools/sops/bin
    PATH=$PATH:$bin
    [[ ! -x $bin/sops || ! -x $bin/docker-compose ]] || return 0
    command -v micromamba >/dev/null || fail "the tests get sops, age and docker-compose from conda-forge; install micromamba, or put them in $bin"
    micromamba create --quiet --yes --prefix "$tools/sops" --channel conda-forge go-sops age docker-compose >/dev/null
}

# What checks and tests the dashboard's page. Hearth itself builds without it.
need_page_tools() {
    local page=api/dashboard
    command -v npm >/dev/null || need_packages nodejs npm
    [[ $page/node_modules/.package-lock.json -nt $page/package-lock.json ]] || npm ci --prefix $page --silent --ignore-scripts
}

# Python's kopf, for the test of an operator, protobuf for hack/generate, and their linter.
need_python_tools() {
    local folder=$tools/python
    export HEARTH_TEST_KOPF=$folder/bin/kopf
    [[ ! -x $HEARTH_TEST_KOPF ]] || return 0
    need_packages python3-venv
    python3 -m venv "$folder"
    "$folder/bin/pip" install --quiet kopf==1.45.2 protobuf pykube-ng ruff==0.17.8
}

# Makes a Python environment from a file of requirements, unless it has been made from the same.
need_venv() {
    local folder=$1 requirements=$2
    ! cmp --silent "$requirements" "$folder/requirements.txt" || return 0
    need_packages python3-venv
    python3 -m venv --clear "$folder"
    "$folder/bin/pip" install --quiet --no-compile --requirement "$requirements"
    cp "$requirements" "$folder/requirements.txt"
}

# The clients that tests/sdk drives Hearth with. E2B's JavaScript ones need a later Node.js than Debian has.
need_sdks() {
    export HEARTH_TEST_SDKS=$tools/sdks
    need_venv "$HEARTH_TEST_SDKS/current" tests/sdk/requirements.txt
    need_venv "$HEARTH_TEST_SDKS/older" tests/sdk/requirements-older.txt
    [[ -d $HEARTH_TEST_SDKS/node ]] ||
        micromamba create --quiet --yes --prefix "$HEARTH_TEST_SDKS/node" --channel conda-forge nodejs=22 >/dev/null
    [[ tests/sdk/node_modules/.package-lock.json -nt tests/sdk/package-lock.json ]] ||
        PATH=$HEARTH_TEST_SDKS/node/bin:$PATH npm ci --prefix tests/sdk --silent --ignore-scripts
}

# Fetches a URL to a file, which must match the checksum that is published beside it.
download() {
    local get=(curl --fail --silent --show-error --location)
    "${get[@]}" --create-dirs --output "$2" "$1"
    echo "$("${get[@]}" "$1.sha256" | cut -c 1-64)  $2" | sha256sum --check --quiet
}

# Builds the images that tests push to their own registries, once, as an OCI layout.
need_images() {
    HEARTH_TEST_IMAGES=$tools/images-$(sha256sum hack/build-images | cut -c 1-8)
    export HEARTH_TEST_IMAGES
    [[ -d $HEARTH_TEST_IMAGES ]] || as_root hack/build-images "$HEARTH_TEST_IMAGES"
}

# Adds an image with real software to those, for the slow lane.
need_software_image() {
    ! grep --quiet '"software"' "$HEARTH_TEST_IMAGES/index.json" || return 0
    command -v micromamba >/dev/null || fail "the tests get Traefik from conda-forge; install micromamba"
    [[ -d $tools/traefik ]] || micromamba create --quiet --yes --prefix "$tools/traefik" --channel conda-forge traefik >/dev/null
    as_root hack/build-software-image "$HEARTH_TEST_IMAGES" "$tools/python/bin/pip" "$tools/traefik/bin/traefik"
}

# And the one that the code interpreter's template is built from.
need_interpreter_image() {
    grep --quiet '"interpreter-base"' "$HEARTH_TEST_IMAGES/index.json" ||
        as_root hack/build-interpreter-base "$HEARTH_TEST_IMAGES" "$tools/python/bin/pip"
}

need_docker_image() {
    grep --quiet '"docker"' "$HEARTH_TEST_IMAGES/index.json" || as_root hack/build-docker-image "$HEARTH_TEST_IMAGES"
}

# Unpacks Debian's cloud kernel for guests to boot. Installing it would change what this computer boots.
need_guest_kernel() {
    local folder=$tools/kernel package
    if [[ -z ${HEARTH_TEST_KERNEL-} && ! -d $folder ]]; then
        package=$(apt-cache depends linux-image-cloud-amd64 2>/dev/null | awk '/Depends: linux-image/ {print $2; exit}')
        [[ -n $package ]] || fail "set HEARTH_TEST_KERNEL to the vmlinuz of Debian's linux-image-cloud-amd64"
        rm -rf "$folder.partial"
        mkdir "$folder.partial"
        (cd "$folder.partial" && apt-get download -qq -o APT::Sandbox::User="$(id -un)" "$package" && dpkg --extract ./*.deb . && rm ./*.deb)
        [[ -e $folder.partial/lib ]] || ln -s usr/lib "$folder.partial/lib"
        /sbin/depmod --basedir "$folder.partial" "${package#linux-image-}"
        mv "$folder.partial" "$folder"
    fi
    export HEARTH_TEST_KERNEL=${HEARTH_TEST_KERNEL:-$(echo "$folder"/boot/vmlinuz-*)}
}

# Unpacks firewalld. Installing it would turn it on.
need_firewalld() {
    export HEARTH_TEST_FIREWALLD=$tools/firewalld
    need_packages dbus-daemon gir1.2-glib-2.0 python3-dbus python3-gi python3-nftables
    [[ ! -d $HEARTH_TEST_FIREWALLD ]] || return 0
    local folder=$HEARTH_TEST_FIREWALLD.partial package
    mkdir -p "$folder"
    (cd "$folder" && apt-get download -qq -o APT::Sandbox::User="$(id -un)" firewalld python3-firewall)
    for package in "$folder"/*.deb; do dpkg --extract "$package" "$folder"; done
    mv "$folder" "$HEARTH_TEST_FIREWALLD"
}

# Builds the last release from the repository's history, for the tests that upgrade from it.
need_release() {
    local commit=62a06fe folder
    folder=$tools/release-$commit
    export HEARTH_TEST_RELEASE=$folder/hearth
    [[ ! -x $HEARTH_TEST_RELEASE ]] || return 0
    mkdir -p "$folder/source"
    git archive $commit | tar --extract --directory "$folder/source"
    cargo build --locked --manifest-path "$folder/source/Cargo.toml" --target-dir "$folder/target"
    mv "$folder/target/debug/hearth" "$HEARTH_TEST_RELEASE"
    rm -rf "$folder/source" "$folder/target"
}

# Everything that tests and benchmarks use. They make namespaces, so Cargo runs them as root.
need_test_tools() {
    need_build_tools apache2-utils buildah busybox-static chromium debian-archive-keyring debootstrap docker-registry dropbear-bin \
        etcd-client etcd-server fonts-dejavu-core git git-lfs iproute2 iptables kmod lz4 openssh-client openssl passt pebble procps \
        prometheus prometheus-alertmanager python3-grpcio qemu-system-x86 skopeo systemd uidmap umoci util-linux xfsprogs xz-utils zstd
    mkdir -p "$tools"
    need_kubernetes
    need_minio
    need_compose_tools
    need_page_tools
    need_python_tools
    need_sdks
    need_guest_kernel
    need_images
    if [[ $EUID -ne 0 ]]; then
        local triple
        triple=$(rustc --print host-tuple | tr 'a-z-' 'A-Z_')
        sudo --validate
        export "CARGO_TARGET_${triple}_RUNNER=sudo --preserve-env env PATH=$tools/kubernetes/bin:$PATH:/usr/sbin"
    fi
}
