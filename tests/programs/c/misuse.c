// NVTX used wrongly in every way that does not crash it without a tool.
#include "gpu.h"

int main(void) {
  start_gpu();
  REQUIRE(nvtxRangePop() < 0);
  nvtxRangeId_t id = nvtxRangeStartA("ended twice");
  nvtxRangeEnd(id);
  nvtxRangeEnd(id);
  nvtxRangeEnd(0x123456789);

  nvtxEventAttributes_t attributes = named("too short");
  attributes.size = 4;
  nvtxRangePushEx(&attributes), nvtxRangePop();
  nvtxRangePushEx(NULL), nvtxRangePop();
  nvtxRangePushA(NULL), nvtxRangePop();
  nvtxRangePushW(NULL), nvtxRangePop();
  attributes = named((const char *)0xdeadbeef);
  attributes.messageType = NVTX_MESSAGE_TYPE_REGISTERED;
  nvtxDomainRangePushEx((nvtxDomainHandle_t)0xdeadbeef, &attributes), nvtxRangePop();
  nvtxDomainRegisterStringA(nvtxDomainCreateA(NULL), NULL);
  nvtxNameOsThreadA(0, NULL);

  RANGE("bad \xff byte") spin(10);
  static char huge[1 << 20];
  memset(huge, 'x', sizeof huge - 1);
  RANGE(huge) spin(10);

  REPEAT(1000000) {
    REQUIRE(nvtxRangePushA("p") == i);
    if (i % 200 == 0) usleep(500);
  }
  spin(10);
}
