// As much of NVIDIA's driver and runtime as CuPy and numba-cuda call, for one device of compute
// capability 9.0. Any other call fails, so that nothing is taken for granted unseen.
//
// Work is done before its call returns. A fault is that call's error, and later calls still work.

#include <dlfcn.h>

#include <mutex>
#include <set>

#include "grid.h"
#include "loading.h"

namespace {

using Stream = u64;

// CUlaunchConfig.
struct LaunchConfig {
  u32 grid[3], block[3], shared_bytes;
  Stream stream;
};

// cudaPointerAttributes.
struct PointerAttributes {
  int memory_type, device;
  u64 device_pointer, host_pointer;
};

// The beginning of cudaDeviceProp.
struct DeviceProperties {
  char name[256], uuid[16], luid[8];
  u32 luid_node_mask;
  u64 global_bytes, shared_bytes_per_block;
  int registers_per_block, warp_size;
};

constexpr int VERSION = 13000, MOST_THREADS = 1024;

char primary_context;
thread_local std::vector<void*> contexts;
thread_local std::string last_error;

struct State {
  std::mutex mutex;
  std::string log;
  std::set<Stream> capturing;
  u64 last_handle = 0x1000;
}& state = *new State;

template <class T>
int answer(T* place, std::type_identity_t<T> value) {
  if (place) *place = value;
  return SUCCESS;
}

template <class Work>
int locked(Work work) {
  std::lock_guard lock(state.mutex);
  try {
    work();
    return SUCCESS;
  } catch (const Fault& fault) {
    last_error = fault.message;
    return fault.status;
  }
}

void record(const char* kind, Stream stream, const std::string& kernel = "") {
  state.log += std::string(kind) + " " + std::to_string(stream) + " " + kernel + "\n";
}

void wait_for(Stream stream) {
  if (state.capturing.contains(stream)) fail(CAPTURE_UNSUPPORTED, "a wait during a capture");
  record("wait", stream);
}

u8* bytes_at(u64 address, u64 length) {
  return GlobalMemory::holds(address) ? global_memory.bytes_at(address, length) : (u8*)address;
}

void copy(u64 target, u64 source, u64 length) {
  if (length) memmove(bytes_at(target, length), bytes_at(source, length), length);
}

bool skips_kernels;

int launch(Kernel* kernel, const LaunchConfig& config, void** arguments, bool is_cooperative) {
  return locked([&] {
    const auto& [grid, block, shared_bytes, stream] = config;
    if (contexts.empty()) fail(INVALID_CONTEXT, "this thread has no context");
    if (grid[1] * grid[2] * block[1] * block[2] != 1)
      fail(NOT_SUPPORTED, "the stand-in's grids and blocks have one dimension");
    if (s32(grid[0]) < 1 || block[0] < 1 || block[0] > kernel->max_threads)
      fail(INVALID_VALUE, "%s cannot have %u blocks of %u threads", kernel->name.c_str(), grid[0],
           block[0]);
    if (skips_kernels) return;
    record("launch", stream, kernel->name);
    for (Variable& variable : kernel->variables) {
      if (variable.is_dynamic) variable.offset = kernel->shared_size, variable.size = shared_bytes;
      if (variable.space == PARAM)
        memcpy(&kernel->read_only[variable.offset], *arguments++, variable.size);
    }
    try {
      Grid(*kernel, grid[0], block[0], shared_bytes).run(is_cooperative);
    } catch (const Fault& fault) {
      fail(fault.status, "%s: %s", kernel->name.c_str(), fault.message.c_str());
    }
  });
}

}  // namespace

extern "C" {

// For Python.

// It is called without the lock, since it takes Python's.
const char* (*find_listing)(const char* ptx, const char* kernel);

// To time the host alone: kernels and fills are neither logged nor run.
void skip_kernels(bool skips) { skips_kernels = skips; }

const char* take_log() {
  static thread_local std::string taken;
  locked([] { taken = std::exchange(state.log, ""); });
  return taken.c_str();
}

u64 map_host_memory(void* bytes, u64 size) {
  std::lock_guard lock(state.mutex);
  return global_memory.map(bytes, size);
}

int unsupported() {
  return locked([] { fail(NOT_SUPPORTED, "the stand-in GPU lacks this call"); });
}

// The runtime.

const char* cudaGetErrorName(int status) {
  return status == OUT_OF_MEMORY ? "cudaErrorMemoryAllocation" : "stand-in GPU";
}
const char* cudaGetErrorString(int) { return last_error.c_str(); }
int cudaGetLastError() { return SUCCESS; }
int cudaDriverGetVersion(int* version) { return answer(version, VERSION); }
int cudaRuntimeGetVersion(int* version) { return answer(version, VERSION); }
int cudaGetDeviceCount(int* count) { return answer(count, 1); }
int cudaGetDevice(int* device) { return answer(device, 0); }

int cudaSetDevice(int device) {
  if (contexts.empty()) contexts.push_back(&primary_context);
  return device == 0 ? SUCCESS : unsupported();
}

int cudaDeviceGetAttribute(int* value, int attribute, int) {
  enum { MAX_THREADS_PER_BLOCK = 1, WARP = 10, MULTIPROCESSORS = 16, CAPABILITY_MAJOR = 75 };
  return answer(value, attribute == MAX_THREADS_PER_BLOCK ? MOST_THREADS
                       : attribute == WARP                ? WARP_SIZE
                       : attribute == MULTIPROCESSORS     ? 2
                       : attribute == CAPABILITY_MAJOR    ? 9
                                                          : 0);
}

int cudaGetDeviceProperties(DeviceProperties* properties, int) {
  return answer(properties, {"stand-in", {}, {}, 0, GlobalMemory::CAPACITY, 0, 0, WARP_SIZE});
}

// CuPy calls this to give a new thread its context.
int cudaMemGetInfo(u64* free, u64* total) {
  cudaSetDevice(0);
  return locked([&] { *free = global_memory.free_bytes(), *total = GlobalMemory::CAPACITY; });
}

int cudaMalloc(u64* address, u64 size) {
  cudaSetDevice(0);
  return locked([&] {
    *address = global_memory.allocate(size);
    record("allocation", 0);
  });
}

int cudaFree(u64 address) {
  cudaSetDevice(0);
  return address ? locked([&] { global_memory.free(address); }) : SUCCESS;
}

int cudaHostAlloc(void** bytes, u64 size, u32) { return answer(bytes, malloc(size)); }
int cudaFreeHost(void* bytes) { return free(bytes), SUCCESS; }

int cudaPointerGetAttributes(PointerAttributes* attributes, u64 address) {
  constexpr int UNREGISTERED = 0, DEVICE = 2;
  if (GlobalMemory::holds(address)) return answer(attributes, {DEVICE, 0, address, 0});
  return answer(attributes, {UNREGISTERED, 0, 0, address});
}

int cudaMemcpy(u64 target, u64 source, u64 length, int) {
  return locked([&] { copy(target, source, length), wait_for(0); });
}

int cudaMemcpyAsync(u64 target, u64 source, u64 length, int, Stream stream) {
  return locked([&] { copy(target, source, length), record("copy", stream); });
}

int cudaMemsetAsync(u64 address, int byte, u64 length, Stream stream) {
  if (skips_kernels) return SUCCESS;
  return locked([&] {
    memset(global_memory.bytes_at(address, length), byte, length);
    record("launch", stream, "memset");
  });
}

int cudaStreamCreate(Stream* stream) {
  return locked([&] { *stream = ++state.last_handle; });
}
int cudaStreamCreateWithFlags(Stream* stream, u32) { return cudaStreamCreate(stream); }
int cudaStreamCreateWithPriority(Stream* stream, u32, int) { return cudaStreamCreate(stream); }
int cudaStreamDestroy(Stream) { return SUCCESS; }
int cudaStreamGetDevice(Stream, int* device) { return answer(device, 0); }
int cudaStreamWaitEvent(Stream, u64, u32) { return SUCCESS; }
int cudaStreamSynchronize(Stream stream) {
  return locked([&] { wait_for(stream); });
}
int cudaDeviceSynchronize() { return cudaStreamSynchronize(0); }

int cudaEventCreateWithFlags(u64* event, u32) { return cudaStreamCreate(event); }
int cudaEventDestroy(u64) { return SUCCESS; }
int cudaEventRecord(u64, Stream) { return SUCCESS; }
int cudaEventQuery(u64) { return SUCCESS; }

// A capture only forbids waiting. Its kernels run at once, and its graph cannot be launched.
int cudaStreamBeginCapture(Stream stream, int) {
  return locked([&] { state.capturing.insert(stream); });
}
int cudaStreamEndCapture(Stream stream, void** graph) {
  return locked([&] { state.capturing.erase(stream), *graph = nullptr; });
}
int cudaGraphInstantiate(void** executable) { return answer(executable, nullptr); }
int cudaStreamIsCapturing(Stream stream, int* status) {
  return locked([&] { *status = state.capturing.contains(stream); });
}

// The driver.

int cuGetProcAddress_v2(const char* name, void** function, int, u64, int* status) {
  void* found = dlsym(dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD), name);
  *function = found ? found : (void*)unsupported;
  return answer(status, 0);
}

// NVRTC asks for the driver's cache, and does without it.
int cuGetExportTable() { return unsupported(); }

int cuInit(u32) { return SUCCESS; }
int cuDriverGetVersion(int* version) { return cudaDriverGetVersion(version); }
int cuGetErrorName(int status, const char** name) { return answer(name, cudaGetErrorName(status)); }
int cuGetErrorString(int, const char** text) { return answer(text, last_error.c_str()); }

int cuDeviceGetCount(int* count) { return cudaGetDeviceCount(count); }
int cuDeviceGet(int* device, int) { return answer(device, 0); }
int cuDeviceGetName(char* name, int room, int) { return strncpy(name, "stand-in", room), SUCCESS; }
int cuDeviceGetUuid(char* uuid, int) { return memset(uuid, 0, 16), SUCCESS; }
int cuDeviceGetAttribute(int* value, int attribute, int device) {
  return cudaDeviceGetAttribute(value, attribute, device);
}

int cuDevicePrimaryCtxRetain(void** context, int) { return answer(context, &primary_context); }
int cuDevicePrimaryCtxRelease(int) { return SUCCESS; }
int cuCtxGetCurrent(void** top) { return answer(top, contexts.size() ? contexts.back() : nullptr); }
int cuCtxGetDevice(int* device) { return contexts.empty() ? INVALID_CONTEXT : answer(device, 0); }
int cuCtxPushCurrent(void* context) { return contexts.push_back(context), SUCCESS; }

int cuCtxPopCurrent(void** context) {
  if (contexts.empty()) return INVALID_CONTEXT;
  cuCtxGetCurrent(context);
  contexts.pop_back();
  return SUCCESS;
}

int cuCtxSetCurrent(void* context) {
  cuCtxPopCurrent(nullptr);
  return context ? cuCtxPushCurrent(context) : SUCCESS;
}

int cuStreamGetCtx(Stream, void** context) { return answer(context, &primary_context); }
int cuMemGetInfo(u64* free, u64* total) { return cudaMemGetInfo(free, total); }
int cuMemAlloc(u64* address, u64 size) { return cudaMalloc(address, size); }
int cuMemFree(u64 address) { return cudaFree(address); }
int cuMemcpyHtoD(u64 target, u64 source, u64 size) { return cudaMemcpy(target, source, size, 0); }

// CuPy loads PTX, which is the module's handle.
int cuModuleLoadData(char** module, const char* ptx) { return answer(module, strdup(ptx)); }
int cuModuleUnload(char* module) { return free(module), SUCCESS; }

int cuModuleGetFunction(Kernel** kernel, const char* module, const char* name) {
  const char* listing = find_listing(module, name);
  return locked([&] { *kernel = new Kernel(load_kernel(name, listing)); });
}

// numba-cuda loads machine code, so `find_listing` has to know its PTX.
int cuLibraryLoadData(char** library) { return answer(library, new char); }
int cuLibraryUnload(char* library) { return delete library, SUCCESS; }
int cuLibraryGetKernel(Kernel** kernel, char*, const char* name) {
  return cuModuleGetFunction(kernel, nullptr, name);
}
int cuKernelGetFunction(Kernel** function, Kernel* kernel) { return answer(function, kernel); }

int cuFuncGetAttribute(int* value, int attribute, Kernel* kernel) {
  constexpr int MAX_THREADS_PER_BLOCK = 0;
  return answer(value, attribute == MAX_THREADS_PER_BLOCK ? kernel->max_threads : 0);
}
int cuKernelGetAttribute(int* value, int attribute, Kernel* kernel, int) {
  return cuFuncGetAttribute(value, attribute, kernel);
}

// It is generous, so that tests can pose as a device with more multiprocessors.
int cuOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks) { return answer(blocks, 128); }

int cuLaunchKernel(Kernel* kernel, u32 x, u32 y, u32 z, u32 block_x, u32 block_y, u32 block_z,
                   u32 shared_bytes, Stream stream, void** arguments) {
  LaunchConfig config{{x, y, z}, {block_x, block_y, block_z}, shared_bytes, stream};
  return launch(kernel, config, arguments, false);
}

int cuLaunchCooperativeKernel(Kernel* kernel, u32 x, u32 y, u32 z, u32 block_x, u32 block_y,
                              u32 block_z, u32 shared_bytes, Stream stream, void** arguments) {
  LaunchConfig config{{x, y, z}, {block_x, block_y, block_z}, shared_bytes, stream};
  return launch(kernel, config, arguments, true);
}

int cuLaunchKernelEx(const LaunchConfig* config, Kernel* kernel, void** arguments) {
  return launch(kernel, *config, arguments, false);
}
}
