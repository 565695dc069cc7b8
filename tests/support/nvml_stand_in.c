/* A constructed stand-in for libnvidia-ml, with one GPU. Variables set its capability, and what nvmlInit returns. */
#include <stdlib.h>
#include <string.h>

static int setting(const char *name) { return getenv(name) ? atoi(getenv(name)) : 0; }

int nvmlInitWithFlags(int flags) { return setting("STAND_IN_STATUS"); }
int nvmlShutdown(void) { return 0; }
const char *nvmlErrorString(int status) { return "stand-in"; }
int nvmlSystemGetDriverVersion(char *text, int size) { return !strcpy(text, "610.43.02"); }
int nvmlDeviceGetCount_v2(unsigned *count) { return !(*count = 1); }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, void **device) { return !(*device = device); }
int nvmlDeviceGetName(void *device, char *text, int size) { return !strcpy(text, "Stand-in GPU"); }
int nvmlDeviceGetUUID(void *device, char *text, int size) { return !strcpy(text, "GPU-0a1b"); }
int nvmlDeviceGetMemoryInfo(void *device, unsigned long long *total) { return !(*total = 8ULL << 30); }

int nvmlDeviceGetCudaComputeCapability(void *device, int *major, int *minor) {
  *major = setting("STAND_IN_CAPABILITY") / 10;
  *minor = setting("STAND_IN_CAPABILITY") % 10;
  return 0;
}
