#!/bin/sh
# fuzz.sh [TARGET...]: fuzzes each parser for FUZZ_SECONDS (300), in 1 GB. Findings land in target/fuzzing/TARGET/.
# Files of TRACEBUS_SAMPLES, if it is set, are further seeds.
set -eu
cd "$(dirname "$0")/.."
[ $# -gt 0 ] || set -- capture chunks perfetto chrome-json amd-thread-trace amd-pc-packets armnn rules rocprofv3-csv rocprofv3-json
host=$(rustc --print host-tuple) repository=$PWD work=$PWD/target/fuzzing
coverage="-Cpasses=sancov-module -Cllvm-args=-sanitizer-coverage-level=3 -Cllvm-args=-sanitizer-coverage-inline-8bit-counters
    -Cllvm-args=-sanitizer-coverage-pc-table -Cllvm-args=-sanitizer-coverage-trace-compares"
cargo build --locked
# shellcheck disable=SC2086,SC2116
RUSTFLAGS=$(echo $coverage) cargo build --locked --profile fuzz --target "$host" -p tracebus-fuzz --features libfuzzer

# seed PATTERN: the start of each such file among the fixtures and the samples.
seed() {
    find "$repository/integration-tests/fixtures" ${TRACEBUS_SAMPLES:+"$TRACEBUS_SAMPLES"} -type f -path "$1" |
        while read -r file; do gzip -cdf "$file" | head -c 16384 >"corpus/$(echo "$file" | cksum | tr -d ' ')"; done
}

status=0
for target; do
    mkdir -p "$work/$target/corpus" && cd "$work/$target"
    "$repository/target/debug/tracebus" convert "$repository/integration-tests/fixtures/capture-1.tbus" --force -o . \
        --format perfetto,sqlite --set exporters.perfetto.compression=none 2>/dev/null
    case $target in
    capture) cp capture.tbus corpus/seed.tbus ;;
    perfetto) cp trace.pftrace corpus/ && seed '*.pftrace' && seed '*.proto' ;;
    chrome-json) seed '*/chrome-json/*' ;;
    amd-thread-trace) install -D /dev/null input/1_2_shader_engine_0_1.att && seed '*.att' ;; # The source looks for its input on disk.
    amd-pc-packets) printf '\005%0255d' 0 | tr 0 '\0' >corpus/announcement ;;
    armnn) seed '*armnn*.bin' ;;
    rules) seed '*rules.json' ;;
    rocprofv3-csv) seed '*.csv' ;;
    rocprofv3-json) seed '*_results.json*' ;;
    esac
    TRACEBUS_FUZZ=$target "$repository/target/$host/fuzz/tracebus-fuzz" corpus -max_total_time="${FUZZ_SECONDS:-300}" \
        -rss_limit_mb=1024 -timeout=10 -max_len=32768 -close_fd_mask=1 2>log || status=1
    echo "$target: $(grep -E '^#[0-9]+.DONE|^SUMMARY|panicked' log | head -n 1)"
done
exit $status
