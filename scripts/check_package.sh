#!/usr/bin/env bash
# Installs the last commit as a user would, from a wheel and from git, and runs the demo each time.
# Both routes share one new environment, which takes about 6 GB and is deleted afterwards.
set -euo pipefail

repository=$(git rev-parse --show-toplevel)
commit=$(git rev-parse HEAD)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

unset PYTHONPATH
export VQA_CF_CACHE=$scratch/cache PIP_DISABLE_PIP_VERSION_CHECK=1
mkdir "$scratch/source" "$scratch/work"
git -C "$repository" archive "$commit" | tar -x -C "$scratch/source"
cd "$scratch/work"

python -m build --quiet --outdir ../dist ../source
python -m twine check --strict ../dist/*

python -m venv ../env
bin=$scratch/env/bin

check_route() {
  echo "== $1"
  # shellcheck disable=SC2086  # TORCH is a list of pins, or empty
  "$bin/pip" install -q --no-compile ${TORCH:-} "$2"
  "$bin/pip" check
  diff -r -x __pycache__ ../source/vqa_cf ../env/lib/python*/site-packages/vqa_cf
  "$bin/vqa-cf" demo --out "$1"
  test -s "$1/report.html"
  test -s "$1/dataset.jsonl"
}

check_route wheel ../dist/*.whl
"$bin/pip" uninstall -qy vqa_cf
test ! -e "$bin/vqa-cf"
check_route git "git+file://$repository@$commit"

echo "== a missing extra"
printf '\211HDF\r\n\032\n' >regions.h5
refusal() { "$bin/vqa-cf" convert regions.h5 store 2>&1 || true; }
message=$(refusal)
echo "$message"
grep -q "; run: pip install" <<<"$message"
PATH=$bin:$PATH bash -c "${message##*; run: } -q"
refusal | grep "not a readable HDF5 file"  # so h5py is there now

echo "The package works from a wheel and from git."
