// Uses NVTX's extensions, which load the tool through an entry point of their own.
#include "gpu.h"

#include <nvtx3/nvToolsExtCounters.h>
#include <nvtx3/nvToolsExtMem.h>
#include <nvtx3/nvToolsExtPayload.h>

int main(void) {
  nvtxCounterAttr_t counter = {.structSize = sizeof counter, .name = "counter"};
  RANGE("range") {
    nvtxEventSubmit(NULL, NULL, 0);
    nvtxCounterSampleInt64(NULL, nvtxCounterRegister(NULL, &counter), 1);
    nvtxMemHeapReset(NULL, NVTX_MEM_HEAP_HANDLE_PROCESS_WIDE);
  }
}
