#!/bin/sh
# Makes the fixtures h100-*.txt of the collectors that look inside kernels: `save_results.sh TRACEBUS FOLDER`.
set -eu
here=$(dirname "$0") tracebus=$1 folder=$2 cuda=${CUDA_HOME:-/usr/local/cuda} scratch=$(mktemp -d)
nvcc -arch=native -lineinfo "$here/kernels.cu" -o "$scratch/kernels"
c++ -shared -fPIC "$here/save_results.cc" -o "$scratch/save.so" \
    -I"$cuda/include" -I"$cuda/extras/CUPTI/include" -I"$cuda/compute-sanitizer/include"

save() {
    file=$folder/h100-$1.txt profile=$2 work=$3
    shift 3
    for setting; do set -- "$@" --set "collectors.$profile.$setting" && shift; done
    : >"$file"
    SAVE_TO=$file LD_AUDIT=$scratch/save.so "$tracebus" record --profile "$profile" "$@" --force -o "$scratch/out" \
        -- "$scratch/kernels" "$work"
}

save kernel-counters gpu-counters each mode=kernel kernels=copy
save pc-samples pc-sampling each mode=kernel kernels=copy
save waves thread-trace small level=detailed
save counters gpu-counters each interval_us=100
# Only the twelve samples around the one with the most reads from DRAM, each of eight lines.
peak=$(grep -n dram__read "$file" | sort -k3 -g | tail -n 1 | cut -d: -f1)
tail -n +$(((peak - 1) / 8 * 8 - 39)) "$file" | head -n 96 >"$scratch/cut"
cp "$scratch/cut" "$file"
rm -r "$scratch"
