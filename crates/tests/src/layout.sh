#!/bin/bash
# layout.sh DIRECTORY CONFIG TAR...: writes an OCI layout with one image, tagged v1, whose "config" is the JSON CONFIG.
set -euo pipefail
top=$1 config=$2
shift 2
mkdir -p "$top/blobs/sha256"

blob() { # stores standard input, and prints a descriptor without its closing brace
  local sum
  sum=$(tee "$top/new" | sha256sum | cut -c-64)
  printf '{"mediaType":"application/vnd.oci.image.%s","digest":"sha256:%s","size":%s' "$1" "$sum" "$(wc -c <"$top/new")"
  mv "$top/new" "$top/blobs/sha256/$sum"
}

layers=() ids=()
for tar; do
  layers+=("$(gzip -n <"$tar" | blob layer.v1.tar+gzip)}")
  ids+=("\"sha256:$(sha256sum <"$tar" | cut -c-64)\"")
done
IFS=,
config=$(printf '{"os":"linux","architecture":"%s","config":%s,"rootfs":{"type":"layers","diff_ids":[%s]}}' \
  "${ARCHITECTURE:-$(dpkg --print-architecture)}" "$config" "${ids[*]}" | blob config.v1+json)
manifest=$(printf '{"schemaVersion":2,"config":%s},"layers":[%s]}' "$config" "${layers[*]}" | blob manifest.v1+json)
printf '{"schemaVersion":2,"manifests":[%s,"annotations":{"org.opencontainers.image.ref.name":"v1"}}]}' \
  "$manifest" >"$top/index.json"
echo '{"imageLayoutVersion":"1.0.0"}' >"$top/oci-layout"
