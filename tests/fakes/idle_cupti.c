// A CUPTI that records nothing and costs nothing. benches/hooks.rs calls its subscriber by hand.
#include <stdint.h>

void *idle_callback, *idle_callback_data;
// A bit for each kind of record that is on.
uint64_t idle_kinds;
static int has_subscriber;

int cuptiSubscribe(void **handle, void *callback, void *data) {
  enum { MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED = 39 };
  if (has_subscriber) return MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
  has_subscriber = 1;
  *handle = idle_callback = callback;
  idle_callback_data = data;
  return 0;
}

int cuptiUnsubscribe(void *handle) { return has_subscriber = 0; }
int cuptiActivityEnable(int kind) { return idle_kinds |= 1ull << kind, 0; }
int cuptiActivityDisable(int kind) { return idle_kinds &= ~(1ull << kind), 0; }

// Its one call has the id 1.
int cuptiGetCallbackName(int domain, uint32_t id, const char **name) { return *name = "cuLaunchKernel", id != 1; }
int cuptiGetVersion(uint32_t *version) { return *version = 130001, 0; }

#define SUCCEEDS(name) \
  int name() { return 0; }
SUCCEEDS(cuptiActivityConfigureUnifiedMemoryCounter)
SUCCEEDS(cuptiActivityFlushAll)
SUCCEEDS(cuptiActivityGetNextRecord)
SUCCEEDS(cuptiActivityGetNumDroppedRecords)
SUCCEEDS(cuptiActivityRegisterCallbacks)
SUCCEEDS(cuptiActivitySetAttribute)
SUCCEEDS(cuptiEnableCallback)
SUCCEEDS(cuptiEnableDomain)
SUCCEEDS(cuptiGetGraphId)
SUCCEEDS(cuptiGetGraphNodeId)
SUCCEEDS(cuptiGetResultString)
SUCCEEDS(cuptiGetTimestamp)
