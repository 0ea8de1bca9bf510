// As much of the CUDA driver and runtime as PyTorch and sweep call. Its memory is the host's.
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define NAME "Simulated GPU"
#define MAJOR 9
#define MEMORY (80ul << 30)
#define PAGE 4096
#define SUCCEEDS(call) cudaError_t call { return cudaSuccess; }
#define REQUIRE(status) if (status) return status

static pid_t starter;
static cudaError_t pending, sticky;

// The next wait for the device fails. After a sticky error, so does all that follows.
void simulate_error(cudaError_t error, int is_sticky) { *(is_sticky ? &sticky : &pending) = error; }

// A fork of the process that started CUDA cannot use it.
static cudaError_t started(void) {
    starter = starter ? starter : getpid();
    return starter == getpid() ? cudaSuccess : cudaErrorInitializationError;
}

static cudaError_t context(void) { return started() ? started() : sticky; }

static cudaError_t waited(void) {
    cudaError_t error = pending ? pending : context();
    pending = cudaSuccess;
    return error;
}

// The driver, which sweep asks about the GPU.

CUresult cuInit(unsigned flags) { return (CUresult)started(); }

CUresult cuDeviceGet(CUdevice *device, int index) {
    *device = index;
    return index ? CUDA_ERROR_INVALID_DEVICE : CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int length, CUdevice device) {
    strncpy(name, NAME, length);
    return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem(size_t *bytes, CUdevice device) {
    *bytes = MEMORY;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
    *value = attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR ? MAJOR : 0;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned *flags, int *is_active) {
    *flags = 0;
    *is_active = starter == getpid();
    return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *current) {
    *current = (CUcontext)&starter;
    return CUDA_SUCCESS;
}

// The device.

cudaError_t cudaDriverGetVersion(int *version) {
    *version = CUDART_VERSION;
    return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int *count) {
    *count = 1;
    return started();
}

cudaError_t cudaGetDevice(int *index) {
    *index = 0;
    return started();
}

cudaError_t cudaSetDevice(int index) { return started(); }

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *properties, int index) {
    *properties = (struct cudaDeviceProp){
        .name = NAME,
        .major = MAJOR,
        .totalGlobalMem = MEMORY,
        .multiProcessorCount = 1,
        .warpSize = 32,
        .maxThreadsPerBlock = 1024,
        .maxThreadsPerMultiProcessor = 1024,
    };
    return context();
}

cudaError_t cudaGetLastError(void) { return sticky; }
cudaError_t cudaPeekAtLastError(void) { return sticky; }

// Memory. It is mapped, and so zero, since malloc would poison it on sweep's behalf.

cudaError_t cudaMalloc(void **block, size_t bytes) {
    REQUIRE(context());
    size_t *header = mmap(0, PAGE + bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (header == MAP_FAILED) return cudaErrorMemoryAllocation;
    *header = PAGE + bytes;
    *block = (char *)header + PAGE;
    return cudaSuccess;
}

cudaError_t cudaFree(void *block) {
    if (block) munmap((char *)block - PAGE, *(size_t *)((char *)block - PAGE));
    return cudaSuccess;
}

cudaError_t cudaHostAlloc(void **block, size_t bytes, unsigned flags) { return cudaMalloc(block, bytes); }

cudaError_t cudaMemGetInfo(size_t *available, size_t *total) {
    *available = *total = MEMORY;
    return context();
}

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t bytes, enum cudaMemcpyKind kind, cudaStream_t on) {
    memmove(to, from, bytes);
    return context();
}

cudaError_t cudaMemsetAsync(void *block, int value, size_t bytes, cudaStream_t on) {
    memset(block, value, bytes);
    return context();
}

// Streams and events. All work is done at once, so there is nothing to order.

cudaError_t cudaDeviceSynchronize(void) { return waited(); }
cudaError_t cudaStreamSynchronize(cudaStream_t stream) { return waited(); }

cudaError_t cudaDeviceGetStreamPriorityRange(int *least, int *greatest) {
    *least = 0;
    *greatest = -1;
    return cudaSuccess;
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, enum cudaStreamCaptureStatus *status) {
    *status = cudaStreamCaptureStatusNone;
    return cudaSuccess;
}

// Later releases of PyTorch call this one, whose last parameters differ between those of CUDA.
cudaError_t capture_info(cudaStream_t, enum cudaStreamCaptureStatus *) __asm__("cudaStreamGetCaptureInfo");
cudaError_t capture_info(cudaStream_t stream, enum cudaStreamCaptureStatus *status) {
    return cudaStreamIsCapturing(stream, status);
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags) {
    *event = (cudaEvent_t)&starter;
    return cudaSuccess;
}

SUCCEEDS(cudaThreadExchangeStreamCaptureMode(enum cudaStreamCaptureMode *mode))
SUCCEEDS(cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags))
SUCCEEDS(cudaEventRecord(cudaEvent_t event, cudaStream_t stream))
SUCCEEDS(cudaEventQuery(cudaEvent_t event))
SUCCEEDS(cudaEventDestroy(cudaEvent_t event))

// A kernel that kernels.py does not replace fails, so that no test passes on memory that nothing wrote.

cudaError_t cudaLaunchKernel(const void *kernel, dim3 grid, dim3 block, void **values, size_t shared, cudaStream_t on) {
    return sticky = cudaErrorNotSupported;
}
