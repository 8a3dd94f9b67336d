// Saves what CUPTI and the Sanitizer API answer during a real recording, for workloads/profiler_stand_in.cc to replay.
// It is an audit library of the dynamic loader; save_results.sh builds and uses it.
#include <cupti_pcsampling.h>
#include <cupti_pmsampling.h>
#include <cupti_profiler_host.h>
#include <link.h>
#include <locale.h>
#include <sanitizer_memory.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static FILE *out;

#define REAL(name) ((__typeof__(&name))real_##name)
#define TAP(name, ...) static uintptr_t real_##name; static int tap_##name(__VA_ARGS__)

TAP(cuptiPmSamplingCounterDataGetSampleInfo, CUpti_PmSampling_CounterData_GetSampleInfo_Params *it) {
    int status = REAL(cuptiPmSamplingCounterDataGetSampleInfo)(it);
    return fprintf(out, "interval %lu %lu\n", it->startTimestamp, it->endTimestamp), status;
}

TAP(cuptiProfilerHostEvaluateToGpuValues, CUpti_Profiler_Host_EvaluateToGpuValues_Params *it) {
    int status = REAL(cuptiProfilerHostEvaluateToGpuValues)(it);
    // This library has a libc of its own, which has not set up the threads of the program.
    uselocale(LC_GLOBAL_LOCALE);
    for (size_t i = 0; i < it->numMetrics; i++) fprintf(out, "value %s %.17g\n", it->ppMetricNames[i], it->pMetricValues[i]);
    return status;
}

TAP(cuptiPCSamplingGetStallReasons, CUpti_PCSamplingGetStallReasonsParams *it) {
    int status = REAL(cuptiPCSamplingGetStallReasons)(it);
    for (size_t i = 0; i < it->numStallReasons; i++) fprintf(out, "reason %u %s\n", it->stallReasonIndex[i], it->stallReasons[i]);
    return status;
}

TAP(cuptiPCSamplingGetData, CUpti_PCSamplingGetDataParams *it) {
    int status = REAL(cuptiPCSamplingGetData)(it);
    CUpti_PCSamplingData *data = (CUpti_PCSamplingData *)it->pcSamplingData;
    for (CUpti_PCSamplingPCData *place = data->pPcData; place < data->pPcData + data->totalNumPcs; place++) {
        fprintf(out, "place %s %lu", place->functionName, place->pcOffset);
        for (size_t i = 0; i < place->stallReasonCount; i++)
            fprintf(out, " %u:%u", place->stallReason[i].pcSamplingStallReasonIndex, place->stallReason[i].samples);
        fprintf(out, "\n");
    }
    return status;
}

TAP(cuptiGetSassToSourceCorrelation, CUpti_GetSassToSourceCorrelationParams *it) {
    int status = REAL(cuptiGetSassToSourceCorrelation)(it);
    if (!status) fprintf(out, "line %s %lu %s %u\n", it->functionName, it->pcOffset, basename(it->fileName), it->lineNumber);
    return status;
}

TAP(sanitizerMemcpyDeviceToHost, void *host, void *device, size_t bytes, Sanitizer_StreamHandle stream) {
    int status = REAL(sanitizerMemcpyDeviceToHost)(host, device, bytes, stream);
    fprintf(out, "memory");
    for (size_t i = 0; i < bytes / 8; i++) fprintf(out, " %lx", ((uint64_t *)host)[i]);
    return fprintf(out, "\n"), status;
}

unsigned la_version(unsigned version) {
    out = fopen(getenv("SAVE_TO"), "ae");
    setlinebuf(out);
    return version;
}

unsigned la_objopen(struct link_map *map, Lmid_t space, uintptr_t *cookie) {
    return strstr(map->l_name, "libcupti") || strstr(map->l_name, "libsanitizer-public") ? LA_FLG_BINDTO : 0;
}

uintptr_t la_symbind64(Elf64_Sym *symbol, unsigned at, uintptr_t *from, uintptr_t *to, unsigned *flags, const char *name) {
#define SWAP(function) if (!strcmp(name, #function)) return real_##function = symbol->st_value, (uintptr_t)tap_##function
    SWAP(cuptiPmSamplingCounterDataGetSampleInfo);
    SWAP(cuptiProfilerHostEvaluateToGpuValues);
    SWAP(cuptiPCSamplingGetStallReasons);
    SWAP(cuptiPCSamplingGetData);
    SWAP(cuptiGetSassToSourceCorrelation);
    SWAP(sanitizerMemcpyDeviceToHost);
    return symbol->st_value;
}
