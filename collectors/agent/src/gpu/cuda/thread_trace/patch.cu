// What the Sanitizer API calls from inside a kernel. NVRTC compiles this when a recording starts, so it includes
// nothing. buffer.rs has the layout of the memory that it writes to.
typedef unsigned long long u64;
typedef unsigned int u32;

struct Instruction {
    u64 start_ns, pc, detail;
    u32 wave;
    unsigned char category, lanes;
    unsigned short bytes;
};

struct Header {
    u64 instructions, capacity;
    Instruction *end;
    u64 unused[2];
};

struct Wave {
    u64 start_ns, end_ns, barrier_ns, arrived_ns;
    u32 unit, slot;
};

struct Launch {
    Header *header;
    u64 waves, entry_pc, grid_id;
    Launch **directory;
};

enum { BARRIER, GLOBAL_LOAD = 1, SHARED_LOAD = 4, PREFETCH = 7 };
enum { READ = 1, WRITE = 2, PREFETCHES = 8 };
enum { DIRECTORY_SLOTS = 1 << 16 };

// No kernel calls them, so the compiler would drop them.
#define CALLBACK extern "C" __device__ __noinline__ __attribute__((used)) int

static __device__ __forceinline__ u64 now() {
    u64 time;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
    return time;
}

// Only the first of the lanes that run together writes. A launch that is not traced has no memory.
static __device__ __forceinline__ Wave *own_wave(Launch *&launch, u32 lanes) {
    u32 thread = threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);
    if (!launch || thread % 32 != __ffs(lanes) - 1) return 0;
    if (launch->directory) {
        u64 grid_id;
        asm volatile("mov.u64 %0, %%gridid;" : "=l"(grid_id));
        launch = launch->directory[grid_id % DIRECTORY_SLOTS];
        if (!launch || launch->grid_id != grid_id) return 0;
    }
    u64 block = blockIdx.x + (u64)gridDim.x * (blockIdx.y + (u64)gridDim.y * blockIdx.z);
    u64 index = block * ((blockDim.x * blockDim.y * blockDim.z + 31) / 32) + thread / 32;
    return index < launch->waves ? (Wave *)(launch + 1) + index : 0;
}

static __device__ __forceinline__ void append(Launch *launch, Wave *wave, Instruction instruction) {
    Header *header = launch->header;
    u64 index = atomicAdd(&header->instructions, 1);
    instruction.pc -= launch->entry_pc;
    instruction.wave = wave - (Wave *)header;
    if (index < header->capacity) *(header->end - 1 - index) = instruction;
}

static __device__ __forceinline__ int access(Launch *launch, u64 pc, void *address, u32 bytes, u32 flags, u32 load) {
    u32 lanes = __activemask();
    if (Wave *wave = own_wave(launch, lanes)) {
        unsigned char category = flags & PREFETCHES ? PREFETCH : load + (flags & WRITE ? (flags & READ ? 2 : 1) : 0);
        append(launch, wave, {now(), pc, (u64)address, 0, category, (unsigned char)__popc(lanes), (unsigned short)bytes});
    }
    return 0;
}

CALLBACK tracebus_enter(Launch *launch, u64 pc) {
    if (Wave *wave = own_wave(launch, __activemask())) {
        u32 unit, slot;
        asm volatile("mov.u32 %0, %%smid;" : "=r"(unit));
        asm volatile("mov.u32 %0, %%warpid;" : "=r"(slot));
        wave->start_ns = now(), wave->unit = unit, wave->slot = slot;
    }
    return 0;
}

// The lanes of a warp may leave at different times.
CALLBACK tracebus_exit(Launch *launch, u64 pc) {
    if (Wave *wave = own_wave(launch, __activemask())) atomicMax(&wave->end_ns, now());
    return 0;
}

CALLBACK tracebus_arrive(Launch *launch, u64 pc, u32 barrier, u32 threads, u32 flags) {
    if (Wave *wave = own_wave(launch, __activemask())) atomicMax(&wave->arrived_ns, now());
    return 0;
}

CALLBACK tracebus_release(Launch *launch, u64 pc, u32 barrier, u32 threads, u32 flags) {
    u32 lanes = __activemask();
    if (Wave *wave = own_wave(launch, lanes)) {
        u64 released_ns = now(), arrived_ns = atomicExch(&wave->arrived_ns, 0);
        if (arrived_ns == 0 || arrived_ns > released_ns) return 0;
        atomicAdd(&wave->barrier_ns, released_ns - arrived_ns);
        append(launch, wave, {arrived_ns, pc, released_ns - arrived_ns, 0, BARRIER, (unsigned char)__popc(lanes), 0});
    }
    return 0;
}

CALLBACK tracebus_global(Launch *launch, u64 pc, void *address, u32 bytes, u32 flags, const void *data) {
    return access(launch, pc, address, bytes, flags, GLOBAL_LOAD);
}

CALLBACK tracebus_shared(Launch *launch, u64 pc, void *address, u32 bytes, u32 flags, const void *data) {
    return access(launch, pc, address, bytes, flags, SHARED_LOAD);
}
