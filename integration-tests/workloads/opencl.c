// opencl two | many COUNT | abandon COUNT | hidden | transfers
#define CL_TARGET_OPENCL_VERSION 300
#define CL_USE_DEPRECATED_OPENCL_1_2_APIS
#include <CL/cl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define CHECK(condition) \
    if (!(condition)) fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, #condition), _exit(1)

static cl_device_id device;
static cl_context context;
static cl_program program;

struct job {
    cl_command_queue queue;
    cl_kernel kernel;
    cl_mem buffer;
};

static struct job prepare(const char *kernel, cl_command_queue queue) {
    int zeros[512] = {0};
    struct job job = {queue, clCreateKernel(program, kernel, NULL),
                      clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, sizeof zeros, zeros, NULL)};
    CHECK(job.queue && job.kernel && job.buffer);
    CHECK(clSetKernelArg(job.kernel, 0, sizeof job.buffer, &job.buffer) == 0);
    return job;
}

static cl_command_queue plain_queue(void) { return clCreateCommandQueueWithProperties(context, device, NULL, NULL); }

static void launch(struct job job, size_t global, size_t local, cl_event *event) {
    CHECK(clEnqueueNDRangeKernel(job.queue, job.kernel, 1, NULL, &global, &local, 0, NULL, event) == 0);
}

static void expect_count(struct job job, int expected) {
    int count;
    CHECK(clEnqueueReadBuffer(job.queue, job.buffer, CL_TRUE, 0, sizeof count, &count, 0, NULL, NULL) == 0);
    CHECK(count == expected);
}

static void *launch_once(void *unused) {
    struct job job = prepare("hipKernelLaunch", plain_queue());
    launch(job, 512, 256, NULL);
    expect_count(job, 1);
    return unused;
}

static double now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1e9 + now.tv_nsec;
}

// Prints the nanoseconds per dispatch, with a clFinish after every hundred.
static void many(int count) {
    struct job job = prepare("hipKernelLaunch", plain_queue());
    launch(job, 1, 1, NULL);
    clFinish(job.queue);
    double start_ns = now_ns();
    for (int i = 2; i <= count; i++) {
        launch(job, 1, 1, NULL);
        if (i % 100 == 0) clFinish(job.queue);
    }
    expect_count(job, count);
    printf("%.1f\n", (now_ns() - start_ns) / (count - 1));
}

// Exits while kernels wait for an event that never comes.
static void abandon(int count) {
    struct job job = prepare("hipKernelLaunch", plain_queue());
    launch(job, 1, 1, NULL);
    clFinish(job.queue);
    cl_event never = clCreateUserEvent(context, NULL);
    CHECK(clEnqueueBarrierWithWaitList(job.queue, 1, &never, NULL) == 0);
    for (int i = 1; i < count; i++) launch(job, 1, 1, NULL);
}

// Prints all that a program can see of profiling.
static void hidden(void) {
    cl_queue_properties unordered[] = {CL_QUEUE_PROPERTIES, CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE, 0};
    cl_command_queue queues[] = {plain_queue(), clCreateCommandQueueWithProperties(context, device, unordered, NULL),
                                 clCreateCommandQueue(context, device, 0, NULL),
                                 clCreateCommandQueue(context, device, CL_QUEUE_PROFILING_ENABLE, NULL)};
    for (int i = 0; i < 4; i++) {
        struct job job = prepare("hipKernelLaunch", queues[i]);
        cl_event event;
        launch(job, 1, 1, &event);
        CHECK(clWaitForEvents(1, &event) == 0);
        cl_ulong flags = 0, list[8] = {0}, time;
        size_t size = 0;
        clGetCommandQueueInfo(job.queue, CL_QUEUE_PROPERTIES, sizeof flags, &flags, NULL);
        clGetCommandQueueInfo(job.queue, CL_QUEUE_PROPERTIES_ARRAY, sizeof list, list, &size);
        int status = clGetEventProfilingInfo(event, CL_PROFILING_COMMAND_END, sizeof time, &time, NULL);
        printf("flags %lu, list of %zu: %lx %lx, profiling %d\n", flags, size, list[0], list[1], status);
        CHECK(clReleaseEvent(event) == 0);
    }
}

// One of each kind of transfer, on an out-of-order queue, each of a size of its own.
static void transfers(void) {
    cl_command_queue queue = clCreateCommandQueue(context, device, CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE, NULL);
    cl_mem from = prepare("hipKernelLaunch", queue).buffer, to = prepare("hipKernelLaunch", queue).buffer;
    cl_image_format format = {CL_RGBA, CL_UNSIGNED_INT8};
    cl_mem image = clCreateImage(context, 0, &format, &(cl_image_desc){CL_MEM_OBJECT_IMAGE2D, 8, 8}, NULL, NULL);
    char text[256] = "through the device", back[256] = "";
    size_t origin[3] = {0}, region[3] = {5, 3, 1};
    cl_event events[3];
    cl_int status;
    CHECK(clEnqueueWriteBuffer(queue, from, CL_FALSE, 0, 100, text, 0, NULL, events) == 0);
    CHECK(clEnqueueFillBuffer(queue, to, "x", 1, 0, 200, 0, NULL, events + 1) == 0);
    CHECK(clEnqueueCopyBuffer(queue, from, to, 0, 0, 50, 2, events, events + 2) == 0);
    char *mapped = clEnqueueMapBuffer(queue, to, CL_TRUE, CL_MAP_READ, 0, 64, 1, events + 2, NULL, &status);
    CHECK(status == 0 && !strcmp(mapped, text) && mapped[50] == 'x');
    CHECK(clEnqueueUnmapMemObject(queue, to, mapped, 0, NULL, NULL) == 0);
    CHECK(clEnqueueReadBufferRect(queue, to, CL_TRUE, origin, origin, region, 0, 0, 0, 0, back, 0, NULL, NULL) == 0);
    CHECK(!strncmp(back, text, 15));
    CHECK(clEnqueueWriteImage(queue, image, CL_TRUE, origin, region, 0, 0, text, 0, NULL, NULL) == 0);
    CHECK(clEnqueueReadBuffer(queue, to, CL_TRUE, 0, 1 << 20, back, 0, NULL, NULL) == CL_INVALID_VALUE);
    CHECK(clFinish(queue) == 0);
}

int main(int argc, char **argv) {
    const char *source = "kernel void hipKernelLaunch(global int *data) { data[get_global_id(0)] += 1; }";
    cl_platform_id platform;
    CHECK(argc > 1 && clGetPlatformIDs(1, &platform, NULL) == 0);
    CHECK(clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL) == 0);
    context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
    program = clCreateProgramWithSource(context, 1, &source, NULL, NULL);
    CHECK(clBuildProgram(program, 1, &device, "", NULL, NULL) == 0);
    if (strcmp(argv[1], "two") == 0) {
        pthread_t worker;
        launch_once(NULL);
        pthread_create(&worker, NULL, launch_once, NULL);
        pthread_join(worker, NULL);
    }
    if (strcmp(argv[1], "many") == 0) many(atoi(argv[2]));
    if (strcmp(argv[1], "abandon") == 0) abandon(atoi(argv[2]));
    if (strcmp(argv[1], "transfers") == 0) transfers();
    if (strcmp(argv[1], "hidden") == 0) hidden();
}
