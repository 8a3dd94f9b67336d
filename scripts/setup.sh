#!/bin/sh
# Installs what the tests and benchmarks need on Debian or Ubuntu, and prints the folder of the Python tools.
set -eu
missing=
for package in clpeak g++ git libarmnn-cpuref-backend22 libarmnn-dev libc++1 libjemalloc2 libtcmalloc-minimal4 libunwind8 ocl-icd-opencl-dev pocl-opencl-icd python3-dbg python3-pip python3-venv redis-server sqlite3 uftrace xz-utils \
    chromium default-jre-headless libopenmpi-dev openmpi-bin pkg-config; do
    dpkg-query --show --showformat='${Status}' "$package" 2>/dev/null | grep -q 'ok installed' || missing="$missing $package"
done
if [ -n "$missing" ]; then
    root=$([ "$(id -u)" = 0 ] || echo sudo)
    $root apt-get update -qq >&2
    # shellcheck disable=SC2086
    $root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $missing >&2
fi
tools=${XDG_CACHE_HOME:-$HOME/.cache}/tracebus-tests/python
[ -x "$tools/bin/pip" ] || python3 -m venv "$tools"
"$tools/bin/pip" install --quiet --disable-pip-version-check --requirement "$(dirname "$0")/requirements.txt" >&2
echo "$tools/bin"
