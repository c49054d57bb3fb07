// The least that any CUPTI tool must do to time kernels: it asks for kernel records and counts them.
// Load it with CUDA_INJECTION64_PATH. At exit it writes the count to the file FLOOR_OUTPUT.
// With FLOOR_HAS_CALLBACKS=1 it also has CUPTI call it at each launch, as a tool must that places kernels.

#include <cupti.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>

static constexpr size_t BUFFER_BYTES = 1 << 20;
static std::atomic<unsigned long> kernels;

static void lend(uint8_t **buffer, size_t *size, size_t *most_records) {
  *buffer = static_cast<uint8_t *>(malloc(BUFFER_BYTES));
  *size = BUFFER_BYTES;
  *most_records = 0;
}

static void count(CUcontext, uint32_t, uint8_t *buffer, size_t, size_t valid) {
  unsigned long records = 0;
  for (CUpti_Activity *record = nullptr; cuptiActivityGetNextRecord(buffer, valid, &record) == CUPTI_SUCCESS;) records++;
  kernels += records;
  free(buffer);
}

static void finish() {
  cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
  if (FILE *file = fopen(getenv("FLOOR_OUTPUT"), "w")) {
    fprintf(file, "%lu\n", kernels.load());
    fclose(file);
  }
}

static void ignore(void *, CUpti_CallbackDomain, CUpti_CallbackId, const void *) {}

extern "C" int InitializeInjection() {
  if (const char *has_callbacks = getenv("FLOOR_HAS_CALLBACKS"); has_callbacks && atoi(has_callbacks)) {
    CUpti_SubscriberHandle subscriber;
    if (cuptiSubscribe(&subscriber, ignore, nullptr) ||
        cuptiEnableCallback(1, subscriber, CUPTI_CB_DOMAIN_DRIVER_API, CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel))
      abort();
  }
  cuptiActivityRegisterCallbacks(lend, count);
  cuptiActivityEnable(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL);
  atexit(finish);
  return 1;
}
