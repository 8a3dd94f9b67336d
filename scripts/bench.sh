#!/bin/sh
# Installs the peers, then benchmarks tracebus beside them. Arguments name the groups to run; see docs/benchmarks.md.
set -eu
cd "$(dirname "$0")/.."
scripts/setup.sh >/dev/null
cargo bench --locked --bench peers -- "$@"
if [ $# -eq 0 ] && python3 -c 'import sys, torch; sys.exit(not torch.cuda.is_available())' 2>/dev/null; then
    cargo build --locked --release
    for script in bench.py bench_kernels.py; do
        python3 "integration-tests/gpu/$script" "${CARGO_TARGET_DIR:-target}/release/tracebus"
    done
fi
