// As much of NVIDIA's driver as numba-cuda calls on its way to a launch: one H100, whose memory is
// the host's. Any other call fails, so that nothing is taken for granted unseen.

#include <dlfcn.h>
#include <string.h>

#include <vector>

constexpr int SUCCESS = 0, INVALID_CONTEXT = 201, NOT_SUPPORTED = 801;

// CUlaunchConfig.
struct LaunchConfig {
  unsigned grid[3], block[3], shared_bytes;
  void* stream;
};

static char primary_context;
static thread_local std::vector<void*> contexts;

template <class T>
static int answer(T* place, T value) {
  if (place) *place = value;
  return SUCCESS;
}

static int unsupported() { return NOT_SUPPORTED; }

extern "C" {

// Set by driver.py.
int (*run_kernel)(const char* name, unsigned blocks, unsigned threads, void* stream, void** values);

int cuGetProcAddress_v2(const char* name, void** function, int, unsigned long long, int* status) {
  void* own = dlsym(dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD), name);
  *function = own ? own : (void*)unsupported;
  return answer(status, 0);
}

int cuInit(unsigned) { return SUCCESS; }
int cuDriverGetVersion(int* version) { return answer(version, 13000); }
int cuGetErrorName(int, const char** name) { return answer(name, "stand-in error"); }
int cuGetErrorString(int, const char** text) { return answer(text, "the stand-in driver refused"); }

int cuDeviceGetCount(int* count) { return answer(count, 1); }
int cuDeviceGet(int* device, int) { return answer(device, 0); }
int cuDeviceGetName(char* name, int room, int) { return strncpy(name, "H100", room), SUCCESS; }
int cuDeviceGetUuid(char* uuid, int) { return memset(uuid, 0, 16), SUCCESS; }

int cuDeviceGetAttribute(int* value, int attribute, int) {
  constexpr int COMPUTE_CAPABILITY_MAJOR = 75;
  return answer(value, attribute == COMPUTE_CAPABILITY_MAJOR ? 9 : 0);
}

int cuDevicePrimaryCtxRetain(char** context, int) { return answer(context, &primary_context); }
int cuDevicePrimaryCtxRelease(int) { return SUCCESS; }
int cuCtxGetCurrent(void** top) {
  return answer(top, contexts.size() ? contexts.back() : nullptr);
}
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

int cuStreamGetCtx(void*, void** context) { return answer<void*>(context, &primary_context); }

int cuMemGetInfo(size_t* free, size_t* total) {
  *free = *total = size_t(80) << 30;
  return SUCCESS;
}

// A kernel's handle is its name.
int cuLibraryLoadData(char** library) { return answer(library, new char); }
int cuLibraryUnload(void*) { return SUCCESS; }
int cuLibraryGetKernel(char** found, void*, char* name) { return answer(found, strdup(name)); }
int cuKernelGetFunction(char** function, char* kernel) { return answer(function, kernel); }
int cuKernelGetAttribute(int* value) { return answer(value, 0); }
int cuFuncGetAttribute(int* value) { return answer(value, 0); }

int cuLaunchKernelEx(const LaunchConfig* config, const char* kernel, void** values) {
  if (contexts.empty()) return INVALID_CONTEXT;
  return run_kernel(kernel, config->grid[0], config->block[0], config->stream, values);
}
}
