//! From `cupti_profiler_host.h`, `cupti_pmsampling.h` and `cupti_range_profiler.h`.

use std::ffi::c_char;

use crate::gpu::cuda::parameters::{Handle, parameters};

/// Counters, ratios and throughputs.
pub const METRIC_TYPES: [u32; 3] = [0, 1, 2];
pub const TRIGGER_BY_CYCLES: u32 = 0;
pub const TRIGGER_BY_TIME: u32 = 1;
pub const AUTO_RANGE: u32 = 1;
pub const KERNEL_REPLAY: u32 = 2;
pub const USER_REPLAY: u32 = 3;

type Text = *const c_char;
type Names = *const Text;

parameters! {
    cuptiProfilerInitialize(Initialize {});
    cuptiDeviceGetChipName(ChipName { device: usize, chip: Text });
    cuptiPmSamplingGetCounterAvailability(Availability { device: usize, bytes: usize, image: *mut u8 });

    cuptiProfilerHostInitialize(HostInitialize { scope: u32, chip: Text, availability: *const u8, host: Handle });
    cuptiProfilerHostGetBaseMetrics(BaseMetrics { host: Handle, of_type: u32, names: Names, count: usize });
    cuptiProfilerHostGetSubMetrics(SubMetrics { host: Handle, of_type: u32, name: Text, count: usize, names: Names });
    cuptiProfilerHostGetMetricProperties(Properties {
        host: Handle, name: Text, description: Text, hardware: Text, unit: Text, of_type: u32,
    });
    cuptiProfilerHostConfigAddMetrics(AddMetrics { host: Handle, names: Names, count: usize });
    cuptiProfilerHostGetConfigImageSize(ConfigSize { host: Handle, bytes: usize });
    cuptiProfilerHostGetConfigImage(ConfigImage { host: Handle, bytes: usize, image: *mut u8 });
    cuptiProfilerHostGetNumOfPasses(Passes { bytes: usize, image: *mut u8, passes: usize });
    cuptiProfilerHostEvaluateToGpuValues(Evaluate {
        host: Handle, image: *const u8, bytes: usize, index: usize, names: Names, count: usize, values: *mut f64,
    });

    cuptiPmSamplingEnable(SamplerEnable { device: usize, sampler: Handle });
    cuptiPmSamplingSetConfig(SamplerConfigure {
        sampler: Handle, bytes: usize, config: *const u8, buffer_bytes: usize, interval: u64, trigger: u32,
        keep_latest: u32,
    });
    cuptiPmSamplingGetCounterDataSize(SamplerImageSize {
        sampler: Handle, names: Names, count: usize, samples: u32, bytes: usize,
    });
    cuptiPmSamplingCounterDataImageInitialize(SamplerClear { sampler: Handle, bytes: usize, image: *mut u8 });
    cuptiPmSamplingStart(SamplerStart { sampler: Handle });
    cuptiPmSamplingStop(SamplerStop { sampler: Handle });
    cuptiPmSamplingDecodeData(SamplerDecode { sampler: Handle, image: *mut u8, bytes: usize, end: u32, overflow: u8 });
    cuptiPmSamplingGetCounterDataInfo(SampleCount {
        image: *const u8, bytes: usize, total: usize, populated: usize, completed: usize,
    });
    cuptiPmSamplingCounterDataGetSampleInfo(SampleTimes {
        sampler: Handle, image: *const u8, bytes: usize, index: usize, start_ns: u64, end_ns: u64,
    });
    cuptiPmSamplingDisable(SamplerDisable { sampler: Handle });

    cuptiRangeProfilerEnable(RangeEnable { context: Handle, profiler: Handle });
    cuptiRangeProfilerGetCounterDataSize(RangeImageSize {
        profiler: Handle, names: Names, count: usize, ranges: usize, nodes: u32, bytes: usize,
    });
    cuptiRangeProfilerCounterDataImageInitialize(RangeClear { profiler: Handle, bytes: usize, image: *mut u8 });
    cuptiRangeProfilerSetConfig(RangeConfigure {
        profiler: Handle, config_bytes: usize, config: *const u8, bytes: usize, image: *mut u8, range: u32, replay: u32,
        ranges: usize, levels: u16, first_level: u16, pass: usize, target_level: u16,
    });
    cuptiRangeProfilerStart(RangeStart { profiler: Handle });
    cuptiRangeProfilerStop(RangeStop { profiler: Handle, pass: usize, target_level: usize, all_passes: u8 });
    cuptiRangeProfilerDecodeData(RangeDecode { profiler: Handle, dropped: usize });
    cuptiRangeProfilerGetCounterDataInfo(RangeCount { image: *const u8, bytes: usize, ranges: usize });
    cuptiRangeProfilerDisable(RangeDisable { profiler: Handle });
}
