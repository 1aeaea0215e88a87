#!/bin/sh
# Unpacks the Debian packages that the real-kubelet tests run into the user's cache, and prints
# that folder. It installs nothing and leaves apt's own state alone. Debian 12 has containerd 1.6,
# which ignores CDI; Debian 13 has 1.7, which supports it.
#
# DEBIAN_MIRROR names the archive; by default it is the one that apt already uses.
set -eu

cache=${XDG_CACHE_HOME:-$HOME/.cache}/sirdar/runtimes
mkdir -p "$cache"
exec 9>"$cache/lock"
flock 9

fetch() {
    suite=$1
    shift
    [ -d "$cache/$suite" ] && return
    # shellcheck disable=SC2016
    mirror=${DEBIAN_MIRROR:-$(apt-get indextargets --no-release-info --format '$(REPO_URI)' | grep -m1 '/debian/$')} || {
        echo "apt knows no Debian archive: name one in DEBIAN_MIRROR" >&2
        exit 1
    }
    work=$cache/$suite.partial
    rm -rf "$work"
    mkdir -p "$work/lists/partial" "$work/root"
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $suite main" >"$work/sources.list"
    cat >"$work/apt.conf" <<CONF
Dir::Etc::SourceList "$work/sources.list";
Dir::Etc::SourceParts "/dev/null";
Dir::State::Lists "$work/lists";
Dir::State::Status "/dev/null";
Dir::Cache "$work";
APT::Sandbox::User "$(id -un)";
Acquire::Languages "none";
Acquire::IndexTargets::deb::DEP-11::DefaultEnabled "false";
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
CONF
    (
        cd "$work"
        apt-get -qq -c apt.conf update --error-on=any
        apt-get -qq -c apt.conf download "$@"
        for package in *.deb; do dpkg-deb -x "$package" root; done
    ) >&2
    mv "$work/root" "$cache/$suite"
    rm -rf "$work"
}

fetch bookworm containerd runc busybox-static containernetworking-plugins
fetch trixie containerd
echo "$cache"
