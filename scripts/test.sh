#!/bin/sh
# Installs what the tests need, then runs every check that needs no GPU.
set -eu
cd "$(dirname "$0")/.."
tools=$(scripts/setup.sh)
PATH=$PATH:$tools

cargo fmt --all --check
cargo clippy --locked --workspace --all-targets -- -D warnings
"$tools/ruff" check .
"$tools/ruff" format --check .
"$tools/mypy"

cargo test --locked --workspace
if [ -n "${TRACEBUS_SAMPLES:-}" ]; then
    cargo test --locked --workspace --tests -- --ignored
else
    echo "TRACEBUS_SAMPLES is not set, so the tests on other tools' files stay ignored." >&2
    cargo test --locked --workspace --tests -- --ignored --skip samples
fi
