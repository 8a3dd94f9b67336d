#!/bin/sh
# Installs what the tests need, then runs every check that needs no GPU. With `large`, it runs only the tests that
# take minutes or tens of gigabytes of disk.
set -eu
cd "$(dirname "$0")/.."
tools=$(scripts/setup.sh)
PATH=$PATH:$tools

# again_as_nobody PROFILE ARGUMENTS: root passes where an ordinary user may not. That user gets leave to read root's
# files, and nothing else.
again_as_nobody() {
    [ "$(id -u)" = 0 ] || return 0
    tests=$(cargo test --locked --workspace --profile "$1" --test integration --no-run 2>&1 |
        sed -n 's/.*integration-tests.tests.main.rs (\(.*\))/\1/p')
    shift
    TRACE_PROCESSOR=$(scripts/trace-processor.sh) XDG_CACHE_HOME=$(mktemp -d)
    export TRACE_PROCESSOR XDG_CACHE_HOME
    trap 'rm -rf "$XDG_CACHE_HOME"' EXIT
    install -d -o nobody "$XDG_CACHE_HOME" "$(dirname "$tests")/../../tmp/workloads-$(id -u nobody)"
    ln -s "$tools/../.." "$XDG_CACHE_HOME/tracebus-tests"
    setpriv --reuid nobody --regid nogroup --clear-groups --inh-caps +dac_read_search --ambient-caps +dac_read_search \
        "$tests" "$@"
}

if [ "${1:-}" = large ]; then
    cargo test --locked --workspace --release --test integration -- --ignored --test-threads 1 large::
    again_as_nobody release --ignored --test-threads 1 large::
    exit
fi

cargo fmt --all --check
cargo clippy --locked --workspace --all-targets --all-features -- -D warnings
"$tools/ruff" check .
"$tools/ruff" format --check .
"$tools/mypy"

cargo test --locked --workspace
if [ -n "${TRACEBUS_SAMPLES:-}" ]; then
    cargo test --locked --workspace --tests -- --ignored --skip large::
else
    echo "TRACEBUS_SAMPLES is not set, so the tests on other tools' files stay ignored." >&2
    cargo test --locked --workspace --tests -- --ignored --skip large:: --skip samples
fi

again_as_nobody test --include-ignored --skip samples --skip functions:: --skip ranks::the_slowed --skip cpp_and_rust \
    agreement:: capture:: chrome_json:: clusters:: command_line:: cuda rocm limits:: lock_holders:: locks:: perfetto:: \
    processes:: ranks:: selection:: small_files:: survival:: windows::
