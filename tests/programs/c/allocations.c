// Prints how often the profiler's library allocates on this thread: while cold, then while warm.
#include "gpu.h"

#include <link.h>

void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void *, size_t);
void *__libc_memalign(size_t, size_t);

static uintptr_t code_start, code_end;
static __thread long allocations;

#define COUNT() (allocations += (uintptr_t)__builtin_return_address(0) - code_start < code_end - code_start)

void *malloc(size_t size) { return COUNT(), __libc_malloc(size); }
void *calloc(size_t count, size_t size) { return COUNT(), __libc_calloc(count, size); }
void *realloc(void *old, size_t size) { return COUNT(), __libc_realloc(old, size); }
int posix_memalign(void **result, size_t alignment, size_t size) {
  return COUNT(), !(*result = __libc_memalign(alignment, size));
}

static int find_code(struct dl_phdr_info *library, size_t size, void *unused) {
  (void)size, (void)unused;
  if (strstr(library->dlpi_name, "libkerntally")) REPEAT(library->dlpi_phnum) {
    if (!(library->dlpi_phdr[i].p_flags & PF_X)) continue;
    code_start = library->dlpi_addr + library->dlpi_phdr[i].p_vaddr;
    code_end = code_start + library->dlpi_phdr[i].p_memsz;
  }
  return 0;
}

static void use_every_hook(nvtxDomainHandle_t domain, nvtxEventAttributes_t *registered) {
  RANGE("narrow") spin(0);
  nvtxRangePushW(L"wide");
  nvtxRangePop();
  nvtxDomainRangePushEx(domain, registered);
  nvtxDomainRangePop(domain);
  nvtxRangeEnd(nvtxRangeStartA("started"));
  nvtxMarkA("mark");
}

int main(void) {
  start_gpu();
  dl_iterate_phdr(find_code, NULL);
  nvtxDomainHandle_t domain = nvtxDomainCreateA("domain");
  nvtxEventAttributes_t registered = named(NULL);
  registered.messageType = NVTX_MESSAGE_TYPE_REGISTERED;
  registered.message.registered = nvtxDomainRegisterStringA(domain, "registered");

  // Grows the ring and fills the pool of CUPTI buffers.
  REPEAT(10000) use_every_hook(domain, &registered);
  wait_for_gpu();
  usleep(500000);
  long cold = allocations;
  REPEAT(500) use_every_hook(domain, &registered);
  printf("%ld %ld\n", cold, allocations - cold);
}
