#!/bin/sh
# Makes fresh namespaces look like a machine of their own, and runs a command there as the child
# of this shell, which as process 1 reaps orphans. Usage: sandbox.sh SCRATCH COMMAND...
#
# The host's files are read-only there or hidden, its devices are absent, and nothing routes out.
set -eu
[ $$ = 1 ] || { echo "sandbox.sh must run in namespaces of its own" >&2; exit 1; }
scratch=$1
shift
root=$scratch/root
mount() { command mount -n "$@"; }

mkdir -p "$root" "$scratch/var/lib" "$scratch/var/log" "$scratch/var/tmp"
mount -t tmpfs -o mode=755 root "$root"
# Or it would appear inside itself, below the host's /tmp.
mount --make-unbindable "$root"
for path in /*; do
    case $path in /dev | /proc | /run | /sys | /var) continue ;; esac
    if [ -L "$path" ]; then
        cp -P "$path" "$root$path"
    elif [ -d "$path" ]; then
        mkdir "$root$path"
        mount --rbind "$path" "$root$path"
        mount -o remount,bind,ro "$root$path"
    fi
done
for path in /etc /usr/local; do
    mkdir -p "$scratch/upper$path" "$scratch/work$path"
    mount -t overlay -o "lowerdir=$path,upperdir=$scratch/upper$path,workdir=$scratch/work$path" overlay "$root$path"
done
mkdir "$root/dev" "$root/proc" "$root/run" "$root/sys" "$root/var" "$root/host"
mount --bind "$scratch/var" "$root/var"
ln -s /run "$root/var/run"

mount -t tmpfs -o mode=755 dev "$root/dev"
cp -a /dev/null /dev/zero /dev/full /dev/random /dev/urandom "$root/dev"
ln -s null "$root/dev/kmsg"
mkdir "$root/dev/shm"
mount -t tmpfs shm "$root/dev/shm"

# A kubelet rewrites these for the whole machine, unless they already seem right.
mount -t proc proc "$root/proc"
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    file=$(mktemp -p "$scratch")
    echo "${setting#*=}" >"$file"
    mount --bind "$file" "$root/proc/sys/${setting%=*}"
done

# In our cgroup namespace, the top of each hierarchy is the cgroup that was made for us.
mount -t sysfs sysfs "$root/sys"
mount -t tmpfs cgroup "$root/sys/fs/cgroup"
cut -d: -f2 /proc/self/cgroup | grep . | while read -r controllers; do
    case $controllers in name=*) options=none,$controllers ;; *) options=$controllers ;; esac
    mkdir "$root/sys/fs/cgroup/${controllers#name=}"
    mount -t cgroup -o "$options" cgroup "$root/sys/fs/cgroup/${controllers#name=}"
done

mount --make-private "$root"
cd "$root"
pivot_root . host
umount -n -l /host
rmdir /host
mount --make-rshared /

# The API server listens on the address of the `kubernetes` Service, so no kube-proxy is needed.
ip link set lo up
ip link add name node type bridge
ip address add 10.200.0.1/24 dev node
ip address add 10.96.0.1/32 dev node
ip link set node up

TMPDIR=/var/tmp "$@" &
wait $!
