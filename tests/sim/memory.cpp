// The stand-in libcuda's memory. That of the GPU is the host's own, at the same address.

#include "driver.h"

#include <sys/mman.h>

#include <cstring>
#include <mutex>
#include <set>

namespace {

std::mutex &lock = *new std::mutex;
auto &pieces = *new std::map<char *, size_t>;
auto &pinned = *new std::set<void *>;
std::atomic<const void *> cached;

void *allocate(size_t bytes, bool is_pinned) {
  std::lock_guard guard(lock);
  void *start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_ANONYMOUS | (is_pinned ? MAP_SHARED : MAP_PRIVATE), -1, 0);
  if (is_pinned) pinned.insert(start);
  return pieces.emplace(static_cast<char *>(start), bytes), start;
}

CUresult release(void *start) {
  std::lock_guard guard(lock);
  auto piece = pieces.extract(static_cast<char *>(start));
  if (!piece) return CUDA_ERROR_INVALID_VALUE;
  return pinned.erase(start), munmap(start, piece.mapped()), CUDA_SUCCESS;
}

}  // namespace

std::map<char *, size_t> sim_memory() {
  std::lock_guard guard(lock);
  return pieces;
}

void sim_fill_cache() { cached = &pieces; }

uint64_t touch_memory(const Work &work) {
  if (work.name == std::string_view("kerntally_empty_cache")) cached = nullptr;
  if (!work.incremented) return 0;
  size_t count = size_t(work.grid) * work.block;
  for (size_t i = 0; i < count; i++) work.incremented[i]++;
  const void *before = cached.exchange(work.incremented);
  return before == work.incremented || before == &pieces ? 0 : count * sizeof(float);
}

void copy_memory(CUdeviceptr device, void *to, const void *from, size_t bytes) {
  std::lock_guard guard(lock);
  char *start = reinterpret_cast<char *>(device);
  auto after = pieces.upper_bound(start);
  if (after != pieces.begin() && (--after, start + bytes <= after->first + after->second)) memcpy(to, from, bytes);
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t bytes) {
  CALL(cuMemAlloc_v2, address, bytes);
  return *address = reinterpret_cast<CUdeviceptr>(allocate(bytes, false)), CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr address) {
  CALL(cuMemFree_v2, address);
  return call.result = release(reinterpret_cast<void *>(address));
}

CUresult cuMemHostAlloc(void **address, size_t bytes, unsigned flags) {
  CALL(cuMemHostAlloc, address, bytes, flags);
  return *address = allocate(bytes, true), CUDA_SUCCESS;
}

CUresult cuMemFreeHost(void *address) {
  CALL(cuMemFreeHost, address);
  return call.result = release(address);
}

// Only for the start of pinned memory.
CUresult cuPointerGetAttribute(void *to, CUpointer_attribute attribute, CUdeviceptr address) {
  std::lock_guard guard(lock);
  char *start = reinterpret_cast<char *>(address);
  if (!pinned.count(start)) return CUDA_ERROR_INVALID_VALUE;
  if (attribute == CU_POINTER_ATTRIBUTE_MEMORY_TYPE) *static_cast<unsigned *>(to) = CU_MEMORYTYPE_HOST;
  if (attribute == CU_POINTER_ATTRIBUTE_RANGE_START_ADDR) *static_cast<CUdeviceptr *>(to) = address;
  if (attribute == CU_POINTER_ATTRIBUTE_RANGE_SIZE) *static_cast<size_t *>(to) = pieces[start];
  if (attribute == CU_POINTER_ATTRIBUTE_CONTEXT) cuCtxGetCurrent(static_cast<CUcontext *>(to));
  return CUDA_SUCCESS;
}

CUresult cuMemGetInfo(size_t *free, size_t *total) {
  *free = *total = size_t(80) << 30;
  for (auto [start, bytes] : sim_memory()) *free -= bytes;
  return CUDA_SUCCESS;
}

CUresult cuIpcGetMemHandle(CUipcMemHandle *handle, CUdeviceptr address) {
  CALL(cuIpcGetMemHandle, handle, address);
  return CUDA_SUCCESS;
}
