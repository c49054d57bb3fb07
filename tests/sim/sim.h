// A stand-in for the CUDA driver and CUPTI, so that the real library can be tested without a GPU.
// It is built against NVIDIA's own headers and copies what CUPTI 12.8, 13.0 and 13.5 do on an H200.
//
// A kernel's one parameter is how many nanoseconds it runs. Work on one stream runs in order, on
// the real clock, and takes no processor time. Only `increment` does anything: its parameter is an
// address, and it adds 1 to a float there for each thread.
//
//   SIM_CUPTI_VERSION      18 (11.8), 26 (12.8), 130001 (the default) or 130501
//   SIM_DEVICES            how many GPUs there are
//   CUDA_VISIBLE_DEVICES   their numbers, in the order that CUDA is to give them
//   SIM_MIG                if 1, CUDA sees a MIG instance of each
//   SIM_FIRST_CORRELATION  the first correlation id
#pragma once

#include <cupti.h>

#include <atomic>
#include <cstdint>
#include <cstdlib>
#include <ctime>
#include <map>

#define SIM_EXPORT extern "C" __attribute__((visibility("default")))

// Something that a stream runs.
struct Work {
  CUpti_ActivityKind kind = CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL;
  const char *name = nullptr;
  uint64_t duration = 0;
  uint64_t bytes = 0;
  uint8_t copy_kind = 0;
  unsigned grid = 1, block = 1, shared = 0;
  float *incremented = nullptr;
  // Filled in when it is submitted.
  uint64_t dram_bytes = 0;
  uint64_t start = 0, end = 0;
  uint32_t correlation = 0, device = 0, stream = 0;
  uint64_t node = 0, source_node = 0;
  // The body of a conditional node gets no record at launch: CUPTI finds it at a later flush.
  bool is_conditional = false;
  // The instance that it is a node of.
  const void *instance = nullptr;
};

// CUPTI's side of the driver.
struct Tool {
  virtual void callback(CUpti_CallbackDomain domain, uint32_t id, const void *data) = 0;
  virtual void submitted(const Work &work) = 0;
  // Whether a replay is to be given as one piece of work.
  virtual bool wants_whole_graphs() = 0;
  // A thread enters (1) or leaves (-1) the part of a call in which switching would crash.
  virtual void launching(int change) = 0;
  virtual void synchronized() = 0;
  virtual void faulted() = 0;
};
extern Tool *sim_tool;
extern std::atomic<int> sim_destroyed_contexts;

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
