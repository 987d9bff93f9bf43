#!/usr/bin/env bash
# make_seeds.sh FOLDER: first inputs for each target, in FOLDER/<name>: those in seeds/, and some that tools write.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
mkdir -p "$1"/{archive,compression,tree_manifest,sample/d}
cd "$1"
cp -r "$here/seeds/." .
seq 200 >"sample/d/$(printf 'long%.0s' {1..30})"
ln -sfn d sample/link
truncate -s 70000 sample/holes
echo end >>sample/holes
for form in gnu pax "pax --sparse-version=0.0" "pax --sparse-version=0.1"; do
  # shellcheck disable=SC2086
  tar -b1 -S -H $form -cf "archive/${form// /}.tar" sample
done
mkdir -p "small/$(printf 'deep%.0s' {1..24})"
echo one >small/a
echo two >"$(echo small/deep*)/file"
ln -f small/a small/hard
ln -sf "$(printf 'far/%.0s' {1..24})" small/link
[[ -p small/pipe ]] || mkfifo small/pipe
for form in ustar gnu pax; do tar -b1 -H $form -cf "archive/small-$form.tar" small; done
zip -qry archive/small.zip small/a small/link small/deep*
for option in -0 -9 -fz; do zip -qry $option "archive/$option.zip" sample -x sample/holes; done
gzip -c sample/d/* sample/holes >compression/two.gz
zstd -c sample/d/* sample/holes >compression/two.zst
xz -0 -c sample/d/* sample/holes >compression/two.xz
seq 200 | lz4 >compression/frame.lz4
seq 200 | lz4 -l >compression/legacy.lz4
7z a -bso0 -mhc=off -mf=BCJ2 sample.7z sample/d sample/holes
tail -c "$(($(od -An -tu8 -j20 -N8 sample.7z)))" sample.7z >archive/header.7z
seq 200 | zstd >compression/stream.zst
cp "$here"/../state/version_2/step-*/manifest.json checkpoint_manifest/version_2
cp "$here/../stage_in/fixtures/packed-v1.tar.zst" compression
tar -C tree_manifest -xf "$here/../stage_in/fixtures/cache-entry-v1.tar" manifest
