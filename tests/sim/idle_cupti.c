// A CUPTI that records nothing and costs nothing. benches/hooks.rs calls its subscriber by hand.
#include <stdint.h>

void *idle_callback, *idle_callback_data;

int cuptiSubscribe(void **handle, void *callback, void *data) {
  *handle = idle_callback = callback;
  idle_callback_data = data;
  return 0;
}

// Its one call has the id 1.
int cuptiGetCallbackName(int domain, uint32_t id, const char **name) { return *name = "cuLaunchKernel", id != 1; }
int cuptiGetVersion(uint32_t *version) { return *version = 130000, 0; }

#define SUCCEEDS(name) \
  int name() { return 0; }
SUCCEEDS(cuptiActivityConfigureUnifiedMemoryCounter)
SUCCEEDS(cuptiActivityDisable)
SUCCEEDS(cuptiActivityEnable)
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
SUCCEEDS(cuptiUnsubscribe)
