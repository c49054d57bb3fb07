// All of NVTX's core, and no CUDA. It checks the depths that push and pop return.
#include "gpu.h"

#include <sys/syscall.h>

// For running under another tool alone.
#ifdef UNCHECKED
#undef REQUIRE
#define REQUIRE(condition) (void)(condition)
#endif

static void *end_range(void *id) {
  nvtxNameOsThreadW(syscall(SYS_gettid), L"ender");
  REQUIRE(nvtxRangePushA("own stack") == 0);
  nvtxRangeEnd(*(nvtxRangeId_t *)id);
  return NULL;
}

static void pop_at_exit(void) { REQUIRE(nvtxRangePop() == 0); }

int main(void) {
  nvtxNameOsThreadA(syscall(SYS_gettid), "main");
  nvtxEventAttributes_t extended = named("extended");
  REQUIRE(nvtxRangePushA("narrow") == 0);
  REQUIRE(nvtxRangePushW(L"wide \u00e9\U0001F600") == 1);
  REQUIRE(nvtxRangePushEx(&extended) == 2);
  usleep(20000);
  for (int depth = 2; depth >= 0; depth--) REQUIRE(nvtxRangePop() == depth);

  nvtxDomainHandle_t io = nvtxDomainCreateA("io"), net = nvtxDomainCreateW(L"net");
  REQUIRE(nvtxDomainCreateA("io") == io);
  nvtxEventAttributes_t registered = named(NULL), wide = named(NULL);
  registered.messageType = NVTX_MESSAGE_TYPE_REGISTERED;
  registered.message.registered = nvtxDomainRegisterStringA(io, "read");
  wide.messageType = NVTX_MESSAGE_TYPE_UNICODE;
  wide.message.unicode = L"send";
  REQUIRE(nvtxDomainRangePushEx(io, &registered) == 0);
  REQUIRE(nvtxDomainRangePushEx(net, &wide) == 0);
  REQUIRE(nvtxDomainRangePop(net) == 0);
  REQUIRE(nvtxDomainRangePop(io) == 0);
  // As Python's `nvtx` does: a registered string in the null domain.
  registered.message.registered = nvtxDomainRegisterStringW(NULL, L"registered");
  REQUIRE(nvtxDomainRangePushEx(NULL, &registered) == 0);
  REQUIRE(nvtxRangePop() == 0);

  nvtxRangeEnd(nvtxRangeStartW(L"started"));
  extended = named("started");
  nvtxRangeEnd(nvtxRangeStartEx(&extended));
  nvtxDomainRangeEnd(io, nvtxDomainRangeStartEx(io, &extended));
  nvtxRangeId_t id = nvtxRangeStartA("started");
  REQUIRE(id > 0 && id < 1u << 31);
  run_thread(end_range, &id);

  extended = named("mark");
  nvtxMarkA("mark");
  nvtxMarkW(L"mark");
  nvtxMarkEx(&extended);
  nvtxDomainMarkEx(io, &extended);
  nvtxNameCategoryA(1, "unused");
  nvtxDomainDestroy(io);

  nvtxRangePushA("popped at exit");
  atexit(pop_at_exit);
  nvtxRangeStartA("never ended");
}
