// Stands in for NVIDIA's driver, NVML, CUPTI, NVRTC and Sanitizer libraries, and answers with what
// gpu/save_results.sh saved on a real GPU, from the file in $SAVED. It is built on NVIDIA's own headers, so it also
// checks the layouts that tracebus uses. Built as a library with -DLIBRARY, and as a program: `replay SYMBOL...`.
#include <cstdlib>
#include <dlfcn.h>

extern "C" void run_kernels(char **symbols);

#ifndef LIBRARY

int main(int, char **argv) {
    if (const char *agent = getenv("CUDA_INJECTION64_PATH")) ((int (*)())dlsym(dlopen(agent, RTLD_NOW), "InitializeInjection"))();
    run_kernels(argv + 1);
}

#else

#include <cstring>
#include <ctime>
#include <cupti.h>
#include <cupti_pcsampling.h>
#include <cupti_pmsampling.h>
#include <cupti_profiler_host.h>
#include <cupti_profiler_target.h>
#include <cupti_range_profiler.h>
#include <cupti_target.h>
#include <fstream>
#include <iterator>
#include <mutex>
#include <sanitizer_callbacks.h>
#include <sanitizer_patching.h>
#include <sstream>
#include <vector>

using Words = std::vector<std::string>;

// They are never freed: the agent's last calls come while the program exits.
static std::vector<Words> &saved(const std::string &tag) {
    auto &lines = *new std::vector<Words>;
    std::ifstream file(getenv("SAVED"));
    for (std::string line; getline(file, line);) {
        std::istringstream stream(line);
        Words words{std::istream_iterator<std::string>(stream), {}};
        if (words[0] == tag) lines.emplace_back(words.begin() + 1, words.end());
    }
    return lines;
}

static uint64_t now() {
    timespec time;
    return clock_gettime(CLOCK_BOOTTIME, &time), time.tv_sec * 1000000000 + time.tv_nsec;
}

static int setting(const char *name) { return getenv(name) ? atoi(getenv(name)) : 0; }

// A function that the headers here do not declare, or whose arguments do not matter.
#define PLAIN(name, ...) extern "C" int plain_##name(__VA_ARGS__) asm(#name); int plain_##name(__VA_ARGS__)
#define IDLE(name) PLAIN(name) { return 0; }
// A function that takes one struct, and refuses it unless it has the header's size.
#define SIZED(name, Type, bytes, ...) \
    CUptiResult name(Type *it) { if (*(size_t *)it != bytes) return CUPTI_ERROR_INVALID_PARAMETER; __VA_ARGS__; return CUPTI_SUCCESS; }
#define CALL(name, Type, ...) SIZED(cupti##name, CUpti_##Type##_Params, CUpti_##Type##_Params_STRUCT_SIZE, __VA_ARGS__)
#define PC(name, ...) SIZED(cupti##name, CUpti_##name##Params, CUpti_##name##ParamsSize, __VA_ARGS__)

// The driver, NVML and NVRTC.
IDLE(cuInit) IDLE(cuCtxSynchronize) IDLE(nvmlShutdown)
IDLE(nvrtcCreateProgram) IDLE(nvrtcCompileProgram) IDLE(nvrtcDestroyProgram) IDLE(nvrtcGetCUBIN)
IDLE(nvrtcGetProgramLogSize) IDLE(nvrtcGetProgramLog)
PLAIN(nvrtcGetCUBINSize, void *, size_t *bytes) { return *bytes = 8, 0; }
PLAIN(cuDeviceGetCount, int *count) { return *count = 1, 0; }
PLAIN(cuDeviceGetName, char *name) { return strcpy(name, "H100"), 0; }
PLAIN(cuDeviceGetAttribute, int *value, CUdevice_attribute which) {
    *value = which == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT ? 132 : which == CU_DEVICE_ATTRIBUTE_CLOCK_RATE ? 1980000
        : which == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR ? setting("GENERATION") ?: 9 : 0;
    return 0;
}
PLAIN(nvmlInit_v2) { return setting("NVML_ERROR"); }
PLAIN(nvmlDeviceGetCount_v2, int *count) { return *count = 1 + setting("LOST_GPUS"), 0; }
PLAIN(nvmlDeviceGetHandleByIndex_v2, int index) { return index ? 15 : 0; }
PLAIN(nvmlDeviceGetMemoryInfo_v2) { return 3; }
PLAIN(nvmlDeviceGetUtilizationRates) { return setting("UTILIZATION_ERROR") ?: 3; }
PLAIN(nvmlDeviceGetName, void *, char *name) { return strcpy(name, "H100"), 0; }
PLAIN(nvmlDeviceGetPowerUsage, void *, int *milliwatts) {
    static int calls;
    return *milliwatts = 71500, calls++ && getenv("POWER_FAILS") ? 999 : 0;
}
PLAIN(nvmlDeviceGetClockInfo, void *, int clock, int *megahertz) { return *megahertz = clock == 1 ? 1980 : 2619, 0; }
PLAIN(nvmlDeviceGetTemperature, void *, int, int *degrees) { return *degrees = 34, 0; }

// Tracing.
static CUpti_CallbackFunc subscriber;
static CUpti_BuffersCallbackRequestFunc lend;
static CUpti_BuffersCallbackCompleteFunc take;
static auto &kernels = *new std::vector<CUpti_ActivityKernel9>;
static std::mutex mutex;
IDLE(cuptiUnsubscribe) IDLE(cuptiEnableDomain) IDLE(cuptiEnableCallback) IDLE(cuptiActivityEnable) IDLE(cuptiGetVersion)
IDLE(cuptiActivityDisable) IDLE(cuptiActivityRegisterTimestampCallback) IDLE(cuptiActivityGetNumDroppedRecords)
IDLE(cuptiGetResultString) IDLE(cuptiGetDeviceId)
PLAIN(cuptiSubscribe, void *, CUpti_CallbackFunc callback) { return subscriber = callback, 0; }
PLAIN(cuptiGetCallbackName, int, int id, const char **name) { return *name = "cuLaunchKernel", id != CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel; }
PLAIN(cuptiActivityRegisterCallbacks, decltype(lend) requested, decltype(take) completed) { return lend = requested, take = completed, 0; }
PLAIN(cuptiActivityGetNextRecord, uint8_t *buffer, size_t, uint8_t **record) { return *record ? 12 : (*record = buffer, 0); }
PLAIN(cuptiActivityFlushAll) {
    std::lock_guard<std::mutex> lock(mutex);
    for (auto &kernel : kernels) {
        uint8_t *buffer;
        size_t bytes, most;
        lend(&buffer, &bytes, &most);
        take(nullptr, 0, (uint8_t *)memcpy(buffer, &kernel, sizeof kernel), bytes, sizeof kernel);
    }
    return kernels.clear(), 0;
}

// Counters. CUPTI's clock stands at the first saved sample when sampling starts.
static uint64_t clock_offset_ns;
static size_t samples_read, ranges;
static bool is_counting;
static const char *suffixes[] = {".sum", ".avg.pct_of_peak_sustained_elapsed", ".avg.pct_of_peak_sustained_active"};
static std::vector<Words> samples() {
    auto all = saved("interval");
    if (setting("LOST_SAMPLE")) all.erase(all.begin() + setting("LOST_SAMPLE"));
    return all;
}
PLAIN(cuptiGetTimestamp, uint64_t *time) { return *time = now() + clock_offset_ns, 0; }
CALL(ProfilerInitialize, Profiler_Initialize, if (setting("REFUSAL")) return (CUptiResult)setting("REFUSAL"))
CALL(DeviceGetChipName, Device_GetChipName, it->pChipName = "GH100")
CALL(PmSamplingGetCounterAvailability, PmSampling_GetCounterAvailability, it->counterAvailabilityImageSize = 8;
     if (setting("COUNTERS_IN_USE")) return CUPTI_ERROR_UNKNOWN)
CALL(ProfilerHostInitialize, Profiler_Host_Initialize, if (strcmp(it->pChipName, "GH100")) abort();
     if (setting("NEW_CHIP") && !it->pCounterAvailabilityImage) return CUPTI_ERROR_INVALID_PARAMETER)
CALL(ProfilerHostGetBaseMetrics, Profiler_Host_GetBaseMetrics, auto &names = *new std::vector<const char *>;
     for (auto &value : saved("value")) names.push_back(strdup(value[0].substr(0, value[0].find('.')).c_str()));
     it->ppMetricNames = names.data(), it->numMetrics = it->metricType ? 0 : names.size())
CALL(ProfilerHostGetSubMetrics, Profiler_Host_GetSubMetrics, it->ppSubMetrics = suffixes, it->numOfSubmetrics = 3)
CALL(ProfilerHostGetMetricProperties, Profiler_Host_GetMetricProperties, it->pDescription = "what it counts")
CALL(ProfilerHostConfigAddMetrics, Profiler_Host_ConfigAddMetrics)
CALL(ProfilerHostGetConfigImageSize, Profiler_Host_GetConfigImageSize, it->configImageSize = 8)
CALL(ProfilerHostGetConfigImage, Profiler_Host_GetConfigImage)
CALL(ProfilerHostGetNumOfPasses, Profiler_Host_GetNumOfPasses, it->numOfPasses = 1 + setting("MORE_PASSES"))
CALL(ProfilerHostEvaluateToGpuValues, Profiler_Host_EvaluateToGpuValues, auto &values = saved("value");
     for (size_t i = 0, seen; seen = 0, i < it->numMetrics; i++)
         for (auto &value : values)
             if (value[0] == it->ppMetricNames[i] && seen++ == (ranges ? 0 : it->rangeIndex)) it->pMetricValues[i] = stod(value[1]))
CALL(PmSamplingEnable, PmSampling_Enable)
CALL(PmSamplingSetConfig, PmSampling_SetConfig, bool is_timed = it->triggerMode == CUPTI_PM_SAMPLING_TRIGGER_MODE_GPU_TIME_INTERVAL;
     if (is_timed == (setting("GENERATION") == 8) || (!is_timed && it->samplingInterval != 198000)) return CUPTI_ERROR_NOT_SUPPORTED)
CALL(PmSamplingGetCounterDataSize, PmSampling_GetCounterDataSize, it->counterDataSize = 8)
CALL(PmSamplingCounterDataImageInitialize, PmSampling_CounterDataImage_Initialize)
CALL(PmSamplingStart, PmSampling_Start, clock_offset_ns = stoull(samples()[0][0]) - now())
CALL(PmSamplingStop, PmSampling_Stop)
CALL(PmSamplingDisable, PmSampling_Disable)
CALL(PmSamplingDecodeData, PmSampling_DecodeData, if (setting("OVERFLOW")) return CUPTI_ERROR_OUT_OF_MEMORY)
CALL(PmSamplingGetCounterDataInfo, PmSampling_GetCounterDataInfo,
     it->numCompletedSamples = samples().size() - samples_read, samples_read = samples().size())
CALL(PmSamplingCounterDataGetSampleInfo, PmSampling_CounterData_GetSampleInfo,
     it->startTimestamp = stoull(samples()[it->sampleIndex][0]), it->endTimestamp = stoull(samples()[it->sampleIndex][1]))
CALL(RangeProfilerEnable, RangeProfiler_Enable)
CALL(RangeProfilerDisable, RangeProfiler_Disable)
CALL(RangeProfilerGetCounterDataSize, RangeProfiler_GetCounterDataSize, it->counterDataSize = 8)
CALL(RangeProfilerCounterDataImageInitialize, RangeProfiler_CounterDataImage_Initialize)
CALL(RangeProfilerSetConfig, RangeProfiler_SetConfig,
     if (it->range != CUPTI_AutoRange || it->replayMode != (setting("MORE_PASSES") ? CUPTI_KernelReplay : CUPTI_UserReplay)) abort())
CALL(RangeProfilerStart, RangeProfiler_Start, is_counting = true, ranges = 0)
CALL(RangeProfilerStop, RangeProfiler_Stop, is_counting = false, it->isAllPassSubmitted = !setting("PASSES_LEFT"))
CALL(RangeProfilerDecodeData, RangeProfiler_DecodeData)
CALL(RangeProfilerGetCounterDataInfo, RangeProfiler_GetCounterDataInfo, it->numTotalRanges = ranges)

// PC sampling. Each stop gives the saved samples.
static bool has_samples;
PC(PCSamplingEnable) PC(PCSamplingDisable) PC(PCSamplingStart) PC(PCSamplingStop, has_samples = true)
PC(GetCubinCrc, it->cubinCrc = 77)
SIZED(cuptiPCSamplingSetConfigurationAttribute, CUpti_PCSamplingConfigurationInfoParams, CUpti_PCSamplingConfigurationInfoParamsSize)
PC(PCSamplingGetNumStallReasons, *it->numStallReasons = saved("reason").size())
PC(PCSamplingGetStallReasons, size_t i = 0;
   for (auto &reason : saved("reason")) it->stallReasonIndex[i] = stoi(reason[0]), strcpy(it->stallReasons[i], reason[1].c_str()), i++)
PC(GetSassToSourceCorrelation, for (auto &line : saved("line")) if (line[0] == it->functionName && stoull(line[1]) == it->pcOffset)
   it->dirName = strdup("/src"), it->fileName = strdup(line[2].c_str()), it->lineNumber = stoi(line[3]))
PC(PCSamplingGetData, auto *data = (CUpti_PCSamplingData *)it->pcSamplingData;
   if (has_samples) for (auto &words : saved("place")) {
       auto &place = data->pPcData[data->totalNumPcs++];
       place.cubinCrc = 77, place.functionName = words[0].data(), place.pcOffset = stoull(words[1]);
       for (size_t i = place.stallReasonCount = 0; i + 2 < words.size(); place.stallReasonCount = ++i)
           place.stallReason[i] = {(uint32_t)stoi(words[i + 2]), (uint32_t)stoi(words[i + 2].substr(words[i + 2].find(':') + 1))};
   }
   has_samples = false;
   if (setting("OVERFLOW")) return CUPTI_ERROR_OUT_OF_MEMORY)

// The Sanitizer API. Each copy from the device gives the next saved one.
static Sanitizer_CallbackFunc watcher;
static size_t copies;
IDLE(sanitizerGetResultString) IDLE(sanitizerEnableDomain) IDLE(sanitizerEnableCallback) IDLE(sanitizerAddPatches)
IDLE(sanitizerPatchInstructions) IDLE(sanitizerPatchModule) IDLE(sanitizerSetLaunchCallbackData) IDLE(sanitizerAlloc)
IDLE(sanitizerGetFunctionPcAndSize) IDLE(sanitizerMemset) IDLE(sanitizerMemcpyHostToDeviceAsync)
PLAIN(sanitizerSubscribe, void *, Sanitizer_CallbackFunc callback) { return setting("REFUSAL") ?: (watcher = callback, 0); }
PLAIN(sanitizerAllocHost, void *, void **memory, size_t bytes) { return *memory = malloc(bytes), 0; }
PLAIN(sanitizerStreamSynchronize) {
    timespec longer_than_the_kernel{0, 1000000};
    return nanosleep(&longer_than_the_kernel, nullptr);
}
PLAIN(sanitizerMemcpyDeviceToHost, uint64_t *host, void *, size_t bytes) {
    auto &words = saved("memory").at(copies++);
    for (size_t i = 0; i < bytes / 8; i++) host[i] = stoull(words.at(i), nullptr, 16);
    return 0;
}

static void launch_under_cupti(CUcontext context, const char *symbol, uint32_t id) {
    uint64_t scratch;
    int result = 0;
    CUpti_CallbackData call{CUPTI_API_ENTER, "cuLaunchKernel", nullptr, &result, symbol, context, 0, &scratch, id};
    subscriber(nullptr, CUPTI_CB_DOMAIN_DRIVER_API, CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel, &call);
    CUpti_ActivityKernel9 kernel{CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL};
    kernel.name = symbol, kernel.correlationId = id, kernel.streamId = 13;
    kernel.gridX = 1056, kernel.blockX = 256, kernel.gridY = kernel.gridZ = kernel.blockY = kernel.blockZ = 1;
    kernel.start = now(), kernel.end = kernel.start + (setting("KERNEL_US") ?: 189) * 1000ull;
    while (now() < kernel.end) {}
    // A kernel that is replayed has no times.
    ranges += is_counting;
    if (is_counting && setting("MORE_PASSES")) kernel.start = kernel.end = 0;
    mutex.lock(), kernels.push_back(kernel), mutex.unlock();
    call.callbackSite = CUPTI_API_EXIT;
    subscriber(nullptr, CUPTI_CB_DOMAIN_DRIVER_API, CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel, &call);
}

static void launch_under_sanitizer(CUcontext context, const char *symbol) {
    int result = 0;
    Sanitizer_CallbackData call{SANITIZER_API_ENTER, "cuLaunchKernel", nullptr, &result, symbol, context};
    Sanitizer_LaunchData launch{context, nullptr, nullptr, nullptr, nullptr, symbol, 4, 3, 1, 80, 1, 1};
    watcher(nullptr, SANITIZER_CB_DOMAIN_DRIVER_API, 307, &call);
    watcher(nullptr, SANITIZER_CB_DOMAIN_LAUNCH, SANITIZER_CBID_LAUNCH_BEGIN, &launch);
    watcher(nullptr, SANITIZER_CB_DOMAIN_LAUNCH, SANITIZER_CBID_LAUNCH_END, &launch);
    call.callbackSite = SANITIZER_API_EXIT;
    watcher(nullptr, SANITIZER_CB_DOMAIN_DRIVER_API, 307, &call);
}

void run_kernels(char **symbols) {
    std::string cubin(".debug_line", 12);
    for (char **symbol = symbols; *symbol; symbol++) cubin += ".text." + std::string(*symbol) + '\0';
    auto context = (CUcontext)0x1000;
    if (watcher) {
        Sanitizer_ResourceModuleData module{context, nullptr, cubin.size(), cubin.data()};
        watcher(nullptr, SANITIZER_CB_DOMAIN_RESOURCE, SANITIZER_CBID_RESOURCE_MODULE_LOADED, &module);
    } else if (subscriber) {
        CUpti_ModuleResourceData module{0, cubin.size(), cubin.data()};
        CUpti_ResourceData resource{context, {}, &module};
        subscriber(nullptr, CUPTI_CB_DOMAIN_RESOURCE, CUPTI_CBID_RESOURCE_CONTEXT_CREATED, &resource);
        subscriber(nullptr, CUPTI_CB_DOMAIN_RESOURCE, CUPTI_CBID_RESOURCE_MODULE_LOADED, &resource);
    }
    for (uint32_t id = 1; *symbols; symbols++, id++)
        if (watcher) launch_under_sanitizer(context, *symbols);
        else if (subscriber) launch_under_cupti(context, *symbols, id);
}

#endif
