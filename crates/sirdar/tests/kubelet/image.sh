#!/bin/sh
# Imports the files of a folder into containerd as an image, with no builder and no registry.
# Usage: image.sh FOLDER NAME CONFIG, where CONFIG is JSON such as {"Entrypoint":["/bin/sh"]}.
set -eu
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
chmod 755 "$1"
tar -C "$1" -cf "$work/layer.tar" .
cd "$work"
printf '{"os":"linux","architecture":"%s","config":%s,"rootfs":{"type":"layers","diff_ids":["sha256:%s"]}}' \
    "$(dpkg --print-architecture)" "$3" "$(sha256sum layer.tar | cut -d' ' -f1)" >config.json
printf '[{"Config":"config.json","RepoTags":["%s"],"Layers":["layer.tar"]}]' "$2" >manifest.json
tar -cf image.tar manifest.json config.json layer.tar
ctr --namespace k8s.io images import image.tar
