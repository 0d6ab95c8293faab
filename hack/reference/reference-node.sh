#!/usr/bin/env bash
# Start or stop a throwaway one-node Kubernetes that runs real containers, to
# compare against: reference-cluster.sh (beside this file), containerd, kubelet.
#
# It lives in its own mount, network, PID, cgroup, IPC and UTS namespaces, with
# no route out and its cgroups beneath the caller's. Kernel settings are masked
# or read-only, and state is in DIR. There is no kube-proxy and no DNS.
#
# Needs root and these packages, with their programs on PATH:
#   Debian       containerd runc containernetworking-plugins busybox-static
#                curl iproute2 mount openssl procps util-linux
#   conda-forge  kubernetes-server kubernetes-node kubernetes-client etcd
set -euo pipefail

readonly READY_TIMEOUT=${READY_TIMEOUT:-90}
readonly CNI_PATH=${CNI_PATH:-/usr/lib/cni}
readonly NODE=reference BRIDGE=cni0 NODE_IP=10.88.0.1 POD_CIDR=10.88.0.0/16
readonly PAUSE_IMAGE=localhost/pause:1 WORKLOAD_IMAGE=localhost/busybox:1
# The kubelet insists on these values, so it is shown files that hold them.
readonly MASKED_SYSCTLS=(
  vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1
  kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000
)

usage() {
  cat >&2 <<USAGE
usage: ${0##*/} up DIR
       ${0##*/} enter DIR COMMAND...
       ${0##*/} down DIR

up needs a new or empty DIR and returns once pods can be scheduled. The image
$WORKLOAD_IMAGE serves HTTP on port 8080. enter runs COMMAND inside the
namespaces with KUBECONFIG set; nothing is reachable from outside them. down
ends every process and removes the cgroups, but keeps DIR for its logs.

READY_TIMEOUT  seconds to wait for each component (default 90)
CNI_PATH       directory of the CNI plugins (default /usr/lib/cni)
USAGE
  exit 2
}

die() {
  echo "${0##*/}: $*" >&2
  exit 1
}

require() {
  local program
  for program; do
    command -v "$program" >/dev/null || die "$program is not on PATH"
  done
}

log() {
  echo "$EPOCHREALTIME $*"
}

# Run COMMAND until it succeeds, giving up if process PID ends first.
wait_for() {
  local what=$1 pid=$2 deadline=$((SECONDS + READY_TIMEOUT))
  shift 2
  until "$@" &>/dev/null; do
    if [[ ! -d /proc/$pid ]] || ((SECONDS >= deadline)); then
      die "gave up waiting for $what; see the logs in $dir"
    fi
    sleep 0.05
  done
  log "$what"
}

# Print "TYPE CONTROLLERS MOUNTPOINT PATH" for each hierarchy this process is in.
own_cgroups() {
  local controllers path type mountpoint
  while IFS=: read -r _ controllers path; do
    type=cgroup
    [[ $controllers ]] || type=cgroup2
    mountpoint=$(findmnt --first-only --noheadings --output TARGET \
      --types "$type" --options "${controllers:-rw}") || continue
    echo "$type ${controllers:-rw} $mountpoint ${path%/}"
  done </proc/self/cgroup
}

create_cgroups() {
  local name=reference-node-$$-$RANDOM type controllers mountpoint path cgroup
  while read -r type controllers mountpoint path; do
    cgroup=$mountpoint$path/$name
    mkdir "$cgroup"
    echo "$type $controllers $mountpoint $cgroup" >>"$dir/cgroups"
    if [[ $controllers == *cpuset* ]]; then # A new cpuset admits nobody.
      cat "$cgroup/../cpuset.cpus" >"$cgroup/cpuset.cpus"
      cat "$cgroup/../cpuset.mems" >"$cgroup/cpuset.mems"
    fi
  done < <(own_cgroups)
}

join_cgroups() {
  local cgroup
  while read -r _ _ _ cgroup; do
    echo "$BASHPID" >"$cgroup/cgroup.procs"
  done <"$dir/cgroups"
}

remove_cgroups() {
  local cgroup deadline=$((SECONDS + READY_TIMEOUT))
  [[ -f $dir/cgroups ]] || return 0
  while read -r _ _ _ cgroup; do
    [[ ${cgroup##*/} == reference-node-* ]] || die "$cgroup is not ours"
    while [[ -d $cgroup ]] && ! find "$cgroup" -depth -type d -delete 2>/dev/null; do
      ((SECONDS < deadline)) || die "cannot remove $cgroup"
      sleep 0.1
    done
  done <"$dir/cgroups"
  rm "$dir/cgroups"
}

isolate_mounts() {
  local setting path type controllers mountpoint
  mount --bind /proc/sys /proc/sys
  mount --bind /proc/sys/net /proc/sys/net # Belongs to the network namespace.
  mount -o remount,bind,ro /proc/sys
  mkdir "$dir/sysctl"
  for setting in "${MASKED_SYSCTLS[@]}"; do
    path=${setting%=*}
    echo "${setting#*=}" >"$dir/sysctl/${path//\//.}"
    mount --bind "$dir/sysctl/${path//\//.}" "/proc/sys/$path"
  done

  # Mounted afresh in the cgroup namespace, each hierarchy has ours as its root.
  umount --lazy /sys
  mount -t sysfs -o ro sysfs /sys
  mount -t tmpfs -o mode=755 tmpfs /sys/fs/cgroup
  while read -r type controllers mountpoint _; do
    [[ $controllers != name=* ]] || controllers=none,$controllers
    mkdir -p "$mountpoint"
    mount -t "$type" -o "$controllers" "$type" "$mountpoint"
  done <"$dir/cgroups"

  # The kubelet, the shims and the CNI plugins have fixed paths under these.
  mount -t tmpfs -o mode=755 tmpfs /run
  for path in /var/lib /var/log; do
    mkdir -p "$dir$path"
    mount --bind "$dir$path" "$path"
  done
}

isolate_network() {
  ip link set lo up
  # A fixed MAC address, or the bridge would change its own as pods come and go.
  ip link add "$BRIDGE" address 02:00:00:00:00:01 type bridge
  ip address add "$NODE_IP/${POD_CIDR#*/}" dev "$BRIDGE"
  ip link set "$BRIDGE" up
}

write_configs() {
  mkdir "$dir/cni"
  cat >"$dir/cni/10-reference.conflist" <<CNI
{
  "cniVersion": "1.0.0",
  "name": "reference",
  "plugins": [{
    "type": "bridge",
    "bridge": "$BRIDGE",
    "ipam": {"type": "host-local", "subnet": "$POD_CIDR", "gateway": "$NODE_IP"}
  }]
}
CNI

  # restrict_oom_score_adj and oomScoreAdj: outrank nobody else on the machine.
  cat >"$dir/containerd.toml" <<CONTAINERD
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.snapshotter.v1.aufs"]

[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "$PAUSE_IMAGE"
restrict_oom_score_adj = true
disable_apparmor = true

[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "$CNI_PATH"
conf_dir = "$dir/cni"
CONTAINERD

  cat >"$dir/kubelet.yaml" <<KUBELET
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
address: $NODE_IP
authentication:
  x509: {clientCAFile: "$dir/control-plane/tls.crt"}
cgroupDriver: cgroupfs
kubeAPIQPS: 5000
kubeAPIBurst: 5000
failCgroupV1: false
failSwapOn: false
oomScoreAdj: 0
protectKernelDefaults: true
makeIPTablesUtilChains: false
resolvConf: ""
clusterDNS: [10.96.0.10] # Nothing answers there, but it saves a warning event per pod.
volumePluginDir: /var/lib/kubelet/volume-plugins
imageGCHighThresholdPercent: 100
evictionHard:
  memory.available: 0%
  nodefs.available: 0%
  nodefs.inodesFree: 0%
  imagefs.available: 0%
  imagefs.inodesFree: 0%
KUBELET
}

build_layer() {
  local root=$dir/image/root
  mkdir -p "$root"/{bin,www}
  install -d -m 1777 "$root/tmp"
  install "$(command -v busybox)" "$root/bin/busybox"
  chroot "$root" /bin/busybox --install -s /bin || die "busybox is not statically linked"
  echo ok >"$root/www/index.html"
  tar -C "$root" -cf "$dir/image/layer.tar" .
}

# Import the layer as image NAME, whose default command is the JSON array CMD.
import_image() {
  local name=$1 cmd=$2 digest
  digest=$(sha256sum <"$dir/image/layer.tar")
  cat >"$dir/image/config.json" <<CONFIG
{
  "os": "linux",
  "architecture": "$(uname -m | sed 's/x86_64/amd64/; s/aarch64/arm64/')",
  "config": {"Env": ["PATH=/bin"], "Cmd": $cmd},
  "rootfs": {"type": "layers", "diff_ids": ["sha256:${digest%% *}"]}
}
CONFIG
  cat >"$dir/image/manifest.json" <<MANIFEST
[{"Config": "config.json", "RepoTags": ["$name"], "Layers": ["layer.tar"]}]
MANIFEST
  tar -C "$dir/image" -c manifest.json config.json layer.tar |
    ctr --namespace k8s.io images import - >/dev/null
}

# Succeed if the API object at PATH contains PATTERN (and lacks UNWANTED).
api_has() {
  local path=$1 pattern=$2 unwanted=${3-} body
  body=$(curl --silent --fail --noproxy '*' --max-time 2 --cacert "$dir/control-plane/tls.crt" \
    --header "@$dir/control-plane/auth-header" "$server/api/v1/$path") || return 1
  [[ $body == *"$pattern"* && (! $unwanted || $body != *"$unwanted"*) ]]
}

# Process 1 of the namespaces: when it ends, the kernel ends everything else.
init() {
  local plane=$dir/control-plane containerd kubelet server
  (($$ == 1)) || usage
  umask 022
  isolate_mounts
  isolate_network
  write_configs
  mkdir "$dir/tmp"
  export TMPDIR=$dir/tmp KUBECONFIG=$plane/kubeconfig KUBECACHEDIR=$dir/kubectl-cache
  log "namespaces"

  containerd --config "$dir/containerd.toml" &>"$dir/containerd.log" &
  containerd=$!
  wait_for "containerd" "$containerd" test -S /run/containerd/containerd.sock
  build_layer
  import_image "$PAUSE_IMAGE" '["sleep", "infinity"]'
  import_image "$WORKLOAD_IMAGE" '["httpd", "-f", "-p", "8080", "-h", "/www"]'
  log "images"

  "$cluster" up "$plane" --controllers -- --kubelet-preferred-address-types=InternalIP \
    --kubelet-client-certificate="$plane/tls.crt" --kubelet-client-key="$plane/tls.key" >/dev/null
  server=$(awk '$1 == "server:" { print $2 }' "$plane/kubeconfig")
  # The API server presents that certificate for exec and logs.
  kubectl create clusterrolebinding apiserver-to-kubelet \
    --clusterrole=system:kubelet-api-admin --user=reference >/dev/null
  log "control plane"

  kubelet --config="$dir/kubelet.yaml" --kubeconfig="$plane/kubeconfig" \
    --hostname-override="$NODE" --node-ip="$NODE_IP" &>"$dir/kubelet.log" &
  kubelet=$!
  wait_for "node ready" "$kubelet" api_has "nodes/$NODE" KubeletReady
  wait_for "node untainted" "$kubelet" api_has "nodes/$NODE" KubeletReady NoSchedule
  wait_for "service account" "$kubelet" api_has namespaces/default/serviceaccounts/default uid
  wait_for "root CA" "$kubelet" api_has namespaces/default/configmaps/kube-root-ca.crt uid
  touch "$dir/ready"
  wait "$kubelet" # Meanwhile the shell reaps orphans.
}

# Print the pid of init as seen from here. Its arguments guard against reuse.
init_pid() {
  local pid
  [[ -f $dir/unshare.pid ]] || return 1
  pid=$(pgrep --parent "$(<"$dir/unshare.pid")") || return 1
  [[ $(ps -ww -o args= -p "$pid") == *" init $dir" ]] || return 1
  echo "$pid"
}

up() {
  local launcher
  require busybox containerd containerd-shim-runc-v2 ctr runc kubelet kubectl \
    curl findmnt ip nsenter pgrep setsid unshare
  [[ -x $cluster ]] || die "$cluster is missing"
  [[ -x $CNI_PATH/bridge ]] || die "no CNI plugins in $CNI_PATH; set CNI_PATH"
  [[ ! $(ls -A "$dir") ]] || die "$dir is not empty"
  case $dir/ in
    /run/* | /var/lib/* | /var/log/*) die "$dir would be hidden by the node's own mounts" ;;
  esac
  trap down EXIT # Leave nothing behind if a later step fails.

  create_cgroups
  (
    join_cgroups
    exec setsid unshare --mount --net --pid --cgroup --ipc --uts \
      --propagation private --mount-proc --kill-child "$BASH" "$self" init "$dir"
  ) &>"$dir/node.log" </dev/null &
  launcher=$!
  echo "$launcher" >"$dir/unshare.pid"
  # init limits each of its own steps and ends if one fails.
  until [[ -f $dir/ready ]]; do
    if [[ ! -d /proc/$launcher ]]; then
      tail -n 20 "$dir/node.log" >&2
      die "the node did not start; see the logs in $dir"
    fi
    sleep 0.05
  done
  trap - EXIT
}

enter() {
  local pid
  pid=$(init_pid) || die "no node is running in $dir"
  exec nsenter --target "$pid" --mount --net --pid --cgroup --ipc --uts \
    env --chdir="$PWD" KUBECONFIG="$dir/control-plane/kubeconfig" \
    KUBECACHEDIR="$dir/kubectl-cache" "$@"
}

down() {
  local pid
  if pid=$(init_pid); then kill -KILL "$pid"; fi
  remove_cgroups # Possible only once every process has gone.
  rm -f "$dir/unshare.pid" "$dir/ready"
}

(($# >= 2)) || usage
case $1:$# in
  up:2 | down:2 | init:2) ;;
  enter:*) (($# > 2)) || usage ;;
  *) usage ;;
esac
((EUID == 0)) || die "must run as root"
action=$1
case $action in
  up) (umask 077 && mkdir -p -- "$2") ;;
  down) [[ -d $2 ]] || exit 0 ;;
esac
dir=$(cd -- "$2" && pwd -P)
self=$(realpath -- "${BASH_SOURCE[0]}")
cluster=${self%/*}/reference-cluster.sh
shift 2
case $action in
  up) up ;;
  init) init ;;
  enter) enter "$@" ;;
  down) down ;;
esac
