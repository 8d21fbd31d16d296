#!/usr/bin/env bash
# Install as a user would, away from the checkout; run the demo and find the kernels.
set -euo pipefail
checkout=$PWD
away=$(mktemp -d)
trap 'rm -rf "$away"' EXIT
"$1" -m build --outdir "$away/dist" . > "$away/build.log"
"$1" -m venv "$away/venv"
cd "$away"
export NUMBA_CACHE_DIR=$away/numba

check() {
    venv/bin/gpu-restore demo --quiet -o "$1"
    test -s "$1/report.html"
    venv/bin/gpu-restore doctor > doctor.json
    for kernel in "$checkout"/kernels/*.cu; do
        grep -q "$(basename "$kernel" .cu)" doctor.json
    done
    diff -r "$checkout/kernels" venv/lib/python*/site-packages/gpu_restore/kernels
    echo "Installed $1: the demo runs and the kernels are there."
}

venv/bin/pip install --quiet --no-compile dist/*.whl
check from-wheel
venv/bin/pip install --quiet --no-deps --force-reinstall "git+file://$checkout"
check from-git
