// A stand-in for the CUDA driver and CUPTI, so that the real library can be tested without a GPU.
// It is built against NVIDIA's own headers and copies what CUPTI 12.8, 13.0, 13.2 and 13.5 do on an H200.
//
// A kernel's one parameter is how many nanoseconds it runs. Work on one stream runs in order, on
// the real clock, and takes no processor time. Only `increment` does anything: its parameter is an
// address, and it adds 1 to a float there for each thread. `launcher` launches the graph that is its
// parameter, and `parent` stands for a kernel that launches kernels. With `slow_call`, it is the launch
// call that takes the time.
//
//   SIM_CUPTI_VERSION      18 (11.8), 26 (12.8), 130000, 130001 (the default), 130201, 130501 or later
//   SIM_DEVICES            how many GPUs there are
//   CUDA_VISIBLE_DEVICES   their numbers, in the order that CUDA is to give them
//   SIM_MIG                if 1, CUDA sees a MIG instance of each
//   SIM_FIRST_CORRELATION  the first correlation id
//   SIM_FAIL_function      FIRST,COUNT,STATUS: so many calls of it give that status, from that one on
//   SIM_HANG_function      FIRST,COUNT,MS: they take that long, and the file `hung` is there meanwhile
#pragma once

#include <cupti.h>
#include <fcntl.h>
#include <unistd.h>

#include <atomic>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <map>
#include <string>

#define SIM_EXPORT extern "C" __attribute__((visibility("default")))

// Something that a stream runs.
struct Work {
  CUpti_ActivityKind kind = CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL;
  const char *name = nullptr;
  // The name of an unloaded module's kernel, which some CUPTI versions give it instead.
  const char *stale_name = nullptr;
  uint64_t duration = 0;
  uint64_t bytes = 0;
  uint8_t copy_kind = 0, host_memory = 0;
  unsigned grid = 1, block = 1, shared = 0;
  float *incremented = nullptr;
  // It starts right after the kernel before it on its stream has, and waits for that.
  bool starts_early = false;
  CUgraphExec launched_graph = nullptr;
  // For a whole graph, its id and that of the graph that launched it from the device.
  uint32_t graph = 0, launcher = 0;
  // For a migration.
  uint64_t address = 0;
  uint32_t cause = 0;
  // Filled in when it is submitted.
  uint64_t dram_bytes = 0;
  uint64_t start = 0, end = 0;
  uint32_t correlation = 0, device = 0, stream = 0;
  uint64_t node = 0, source_node = 0;
  // Conditional bodies, migrations and graphs launched from the device get no record at launch: CUPTI
  // finds them at a later flush.
  bool is_late = false;
  // The instance that it is a node of.
  const void *instance = nullptr;
};

// CUPTI's side of the driver.
struct Tool {
  virtual void callback(CUpti_CallbackDomain domain, uint32_t id, const void *data) = 0;
  virtual void submitted(const Work &work) = 0;
  virtual bool records(CUpti_ActivityKind kind) = 0;
  // A thread enters (1) or leaves (-1) the part of a call in which switching would crash.
  virtual void launching(int change) = 0;
  // The same for a whole call.
  virtual void calling(uint32_t, int) {}
  virtual void synchronized() = 0;
  virtual void faulted() = 0;
};
extern Tool *sim_tool;
extern std::atomic<int> sim_destroyed_contexts;
extern std::atomic<uint32_t> sim_next_correlation;
// Waits for all work and then takes that long, while no other thread can launch.
void sim_stop_the_gpu(unsigned ms);
void sim_fault_the_gpu();

inline uint64_t sim_now() {
  timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  return now.tv_sec * 1000000000ull + now.tv_nsec;
}

inline uint64_t sim_setting(const char *name, uint64_t fallback) {
  const char *text = getenv(name);
  return text ? strtoull(text, nullptr, 10) : fallback;
}

inline uint32_t sim_cupti_version() {
  static const uint32_t version = sim_setting("SIM_CUPTI_VERSION", 130001);
  return version;
}

// Which calls of one function a variable singles out, and its value for them.
struct Trouble {
  unsigned long first = 0, count = 0, value = 0;
  std::atomic<unsigned long> calls{};

  explicit Trouble(const std::string &variable) {
    if (const char *text = getenv(variable.c_str())) sscanf(text, "%lu,%lu,%lu", &first, &count, &value);
  }
  unsigned long next() { return count && ++calls - first < count ? value : 0; }
};

inline void sim_hang(unsigned long ms) {
  if (ms) close(creat("hung", 0600)), usleep(1000 * ms), unlink("hung");
}

// Makes the function that it stands in follow SIM_HANG_ and SIM_FAIL_, and gives the status that is due.
#define SIM_TROUBLE()                                                        \
  [](const char *function) {                                                 \
    static Trouble hang(std::string("SIM_HANG_") + function), fail(std::string("SIM_FAIL_") + function); \
    return sim_hang(hang.next()), fail.next();                               \
  }(__func__)
#define SIM_MAY_FAIL(Result) \
  if (auto status = SIM_TROUBLE()) return Result(status)

// All that is allocated, on the GPU or pinned, with its size.
std::map<char *, size_t> sim_memory();
// The cache holds what `increment` last touched, or after this everything, until it is emptied.
void sim_fill_cache();
// Tells the range profiler of work that has been submitted.
void sim_count(const Work &work, bool is_timed);

// What the stand-in NVML needs to know. A GPU's number is not its CUDA ordinal.
constexpr int SIM_MOST_GPUS = 16;
uint64_t sim_busy_ns(int number, uint64_t from, uint64_t to);
inline int sim_uuid_byte(int number, bool is_instance) { return (is_instance ? 0xc0 : 0xa0) + number; }

// Graph, instance and node handles all point at one of these.
struct Identified {
  uint64_t id;
};
