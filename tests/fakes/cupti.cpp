// The stand-in libcupti. Like the real one it reserves a record inside the launch call, withholds
// a buffer and that thread's later ones while any of its work is unfinished, and delivers on a thread
// of its own. Unlike the real one it always reverses the order of buffers and of the records in them.
//
//   SIM_CUPTI_REFUSES       the error that subscribing gives
//   SIM_SIGNAL_UNDER_LOCK   a signal that each thread gets while its wait for the GPU holds CUPTI's lock
//   SIM_SOURCE_NODE_IDS     fills in `sourceGraphNodeId`, which needs a newer driver than 580
//   SIM_CUPTI_HOARDS        how many buffers it asks for at once, at the first record
//   SIM_CUPTI_FAILS_AT      the record at which it has a fatal error
//   SIM_REFUSED_CALL        the id of a driver call whose callback cannot be enabled
//   SIM_NO_MIGRATIONS       it cannot record those of managed memory
//
// Where a real version crashes or deadlocks, this one aborts.

#include "sim.h"

#include <nvtx3/nvToolsExt.h>
#include <pthread.h>
#include <signal.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <condition_variable>
#include <cstdio>
#include <cstring>
#include <list>
#include <map>
#include <mutex>
#include <set>
#include <string_view>
#include <thread>
#include <vector>

namespace {

// Where a kernel record's common part ends, and so how long it is, depends on the version.
size_t record_size(CUpti_ActivityKind kind) {
  uint32_t version = sim_cupti_version();
  bool is_newest = version >= 130400;
  if (kind == CUPTI_ACTIVITY_KIND_DRIVER) return sizeof(CUpti_ActivityAPI);
  if (kind == CUPTI_ACTIVITY_KIND_MARKER) return sizeof(CUpti_ActivityMarker2);
  if (kind == CUPTI_ACTIVITY_KIND_EXTERNAL_CORRELATION) return sizeof(CUpti_ActivityExternalCorrelation);
  if (kind == CUPTI_ACTIVITY_KIND_GRAPH_TRACE) return sizeof(CUpti_ActivityGraphTrace2);
  if (kind == CUPTI_ACTIVITY_KIND_DEVICE_GRAPH_TRACE) return sizeof(CUpti_ActivityDeviceGraphTrace);
  if (kind == CUPTI_ACTIVITY_KIND_UNIFIED_MEMORY_COUNTER) return sizeof(CUpti_ActivityUnifiedMemoryCounter3);
  if (kind == CUPTI_ACTIVITY_KIND_MEMCPY) return is_newest ? sizeof(CUpti_ActivityMemcpy7) : 96;
  if (kind == CUPTI_ACTIVITY_KIND_MEMSET) return is_newest ? sizeof(CUpti_ActivityMemset5) : 88;
  return is_newest ? sizeof(CUpti_ActivityKernel13) : version >= 130000 ? 216 : 200;
}

template <class Record>
void write_record(uint8_t *to, const Work &work, Record record) {
  record.kind = work.kind, record.start = work.start, record.end = work.end, record.deviceId = work.device;
  record.streamId = work.stream;
  record.correlationId = work.is_late && sim_cupti_version() < 130200 ? 0 : work.correlation;
  record.graphNodeId = work.node, record.graphId = work.node >> 32;
  static const bool has_sources = sim_setting("SIM_SOURCE_NODE_IDS", 0);
  record.sourceGraphNodeId = has_sources ? work.source_node : 0;
  memcpy(to, &record, record_size(work.kind));
}

void write_record(uint8_t *to, Work work) {
  if (work.kind == CUPTI_ACTIVITY_KIND_DRIVER) {
    CUpti_ActivityAPI call{};
    call.kind = work.kind, call.correlationId = work.correlation, call.start = work.start, call.end = work.end;
    return (void)memcpy(to, &call, sizeof call);
  }
  if (work.kind == CUPTI_ACTIVITY_KIND_MARKER) {
    CUpti_ActivityMarker2 marker{};
    marker.kind = work.kind, marker.id = work.correlation, marker.timestamp = work.start;
    marker.flags = work.name ? CUPTI_ACTIVITY_FLAG_MARKER_START : CUPTI_ACTIVITY_FLAG_MARKER_END;
    marker.name = work.name, marker.domain = reinterpret_cast<const char *>(work.address);
    return (void)memcpy(to, &marker, sizeof marker);
  }
  if (work.kind == CUPTI_ACTIVITY_KIND_EXTERNAL_CORRELATION) {
    CUpti_ActivityExternalCorrelation link{};
    link.kind = work.kind, link.correlationId = work.correlation, link.externalId = work.address;
    return (void)memcpy(to, &link, sizeof link);
  }
  if (work.kind == CUPTI_ACTIVITY_KIND_MEMCPY) {
    CUpti_ActivityMemcpy7 copy{};
    copy.bytes = work.bytes, copy.copyKind = work.copy_kind;
    copy.srcKind = copy.dstKind = CUPTI_ACTIVITY_MEMORY_KIND_DEVICE;
    if (work.host_memory) (work.copy_kind == CUPTI_ACTIVITY_MEMCPY_KIND_HTOD ? copy.srcKind : copy.dstKind) = work.host_memory;
    return write_record(to, work, copy);
  }
  if (work.kind == CUPTI_ACTIVITY_KIND_MEMSET) {
    CUpti_ActivityMemset5 set{};
    set.bytes = work.bytes;
    return write_record(to, work, set);
  }
  if (work.kind == CUPTI_ACTIVITY_KIND_GRAPH_TRACE) {
    CUpti_ActivityGraphTrace2 graph{};
    graph.kind = work.kind, graph.graphId = work.graph, graph.correlationId = work.correlation, graph.streamId = work.stream;
    graph.start = work.start, graph.end = work.end, graph.deviceId = work.device;
    return (void)memcpy(to, &graph, sizeof graph);
  }
  if (work.kind == CUPTI_ACTIVITY_KIND_DEVICE_GRAPH_TRACE) {
    CUpti_ActivityDeviceGraphTrace graph{};
    graph.kind = work.kind, graph.graphId = work.graph, graph.launcherGraphId = work.launcher;
    graph.start = work.start, graph.end = work.end, graph.deviceId = work.device;
    return (void)memcpy(to, &graph, sizeof graph);
  }
  if (work.kind == CUPTI_ACTIVITY_KIND_UNIFIED_MEMORY_COUNTER) {
    CUpti_ActivityUnifiedMemoryCounter3 moved{};
    moved.kind = work.kind, moved.counterKind = CUpti_ActivityUnifiedMemoryCounterKind(work.copy_kind);
    moved.value = work.bytes, moved.address = work.address, moved.flags = work.cause;
    moved.start = work.start, moved.end = work.end, moved.srcId = moved.dstId = work.device;
    return (void)memcpy(to, &moved, sizeof moved);
  }
  std::string_view name = work.name;
  if (sim_cupti_version() >= 130000 && sim_cupti_version() < 130401) work.name = work.stale_name;
  if (name == "zero_times") work.start = work.end = 0;
  if (name == "reversed_times") std::swap(work.start, work.end);
  if (name == "ancient_start") work.start = 5;
  if (name == "endless_end") work.end = UINT64_MAX;
  CUpti_ActivityKernel13 kernel{};
  kernel.name = work.name, kernel.registersPerThread = 16, kernel.dynamicSharedMemory = work.shared;
  kernel.sharedMemoryExecuted = 32768;
  kernel.gridX = work.grid, kernel.blockX = work.block;
  kernel.gridY = kernel.gridZ = kernel.blockY = kernel.blockZ = 1;
  write_record(to, work, kernel);
}

struct Buffer {
  uint8_t *memory = nullptr;
  size_t size = 0, used = 0;
  pthread_t owner{};
  bool is_open = true;
  uint64_t last_end = 0;
  std::vector<Work> records;
};

thread_local std::vector<uint64_t> external_ids;
thread_local int own_calls[2048];

// A client's clock, and one moment on both.
struct Clock {
  CUpti_TimestampCallbackFunc read = nullptr;
  uint64_t own = 0, clients = 0;

  // It tries again if it lost its core between the two.
  static Clock at_now(CUpti_TimestampCallbackFunc read) {
    for (int tries = 1;; tries++) {
      Clock clock{read, sim_now(), read()};
      if (sim_now() - clock.own < 5000 || tries == 100) return clock;
    }
  }

  // It draws a line through that moment and now.
  auto converter() const {
    Clock latest = at_now(read ? read : sim_now);
    uint64_t now = latest.own, then = read ? latest.clients : now;
    double rate = read ? double(then - clients) / (now - own) : 1;
    return [=](uint64_t time) { return time ? then - uint64_t((now - time) * rate) : 0; };
  }
};

struct Cupti : Tool {
  CUpti_CallbackFunc subscriber = nullptr;
  void *subscriber_data = nullptr;
  std::atomic<bool> callbacks[CUPTI_CB_DOMAIN_SIZE][2048]{};
  std::atomic<bool> kinds[CUPTI_ACTIVITY_KIND_COUNT]{}, recorded_calls[2048]{};
  std::atomic<CUpti_BuffersCallbackRequestFunc> request{};
  std::atomic<CUpti_BuffersCallbackCompleteFunc> complete{};
  std::atomic<size_t> dropped{};
  std::atomic<int> launchers{}, slow_flushes{}, calls[2048]{};
  std::atomic<uint64_t> submissions{};
  std::atomic<bool> shares_buffers{};

  bool has_own_buffers() { return sim_cupti_version() >= 130000 && !shares_buffers; }
  std::atomic<bool> has_failed{}, is_finalized{}, has_come_back{}, has_timed_nodes{};

  std::mutex lock;
  std::condition_variable changed;
  Clock clock;
  std::list<Buffer> buffers;
  std::list<Work> late;
  std::map<const void *, uint32_t> last_replays;
  // Instances that have been timed, and whose last replay was not.
  std::set<const void *> stale_instances;
  uint64_t flushes_asked = 0, flushes_done = 0;
  bool is_forced = false, has_faulted = false;

  void callback(CUpti_CallbackDomain domain, uint32_t id, const void *data) override {
    if (domain == CUPTI_CB_DOMAIN_DRIVER_API) record_call(id, *static_cast<const CUpti_CallbackData *>(data));
    if (callbacks[domain][id]) subscriber(subscriber_data, domain, id, data);
  }

  // Only launches get such records here.
  void record_call(uint32_t id, const CUpti_CallbackData &call) {
    if (!(kinds[CUPTI_ACTIVITY_KIND_DRIVER] || recorded_calls[id]) || call.callbackSite != CUPTI_API_ENTER || !strstr(call.functionName, "Launch")) return;
    Work work;
    work.kind = CUPTI_ACTIVITY_KIND_DRIVER, work.correlation = call.correlationId, work.start = work.end = sim_now();
    std::lock_guard guard(lock);
    reserve(work);
    if (!kinds[CUPTI_ACTIVITY_KIND_EXTERNAL_CORRELATION] || external_ids.empty()) return;
    work.kind = CUPTI_ACTIVITY_KIND_EXTERNAL_CORRELATION, work.address = external_ids.back();
    reserve(work);
  }

  // An end has no name.
  uint64_t record_marker(const void *domain, uint64_t id, const void *name) {
    Work work;
    work.kind = CUPTI_ACTIVITY_KIND_MARKER, work.correlation = id, work.start = work.end = sim_now();
    work.name = static_cast<const char *>(name), work.address = reinterpret_cast<uint64_t>(domain);
    std::lock_guard guard(lock);
    if (kinds[work.kind]) reserve(work);
    return id;
  }

  void come_back() {
    if (is_finalized.exchange(false)) sim_stop_the_gpu(6), sim_next_correlation = 1, has_come_back = true;
    sim_tool = this;
  }

  void submitted(const Work &submitted) override {
    Work work = submitted;
    // It has not seen the graph being made, so it takes the driver's own kernel for the program's.
    if (work.instance && work.kind == CUPTI_ACTIVITY_KIND_MEMCPY && has_come_back)
      work.kind = CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, work.name = work.stale_name = "memcpy32_post";
    if (work.kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL && kinds[CUPTI_ACTIVITY_KIND_KERNEL]) work.kind = CUPTI_ACTIVITY_KIND_KERNEL;
    sim_count(work, kinds[work.kind]);
    static const uint64_t fails_at = sim_setting("SIM_CUPTI_FAILS_AT", 0), hoard = sim_setting("SIM_CUPTI_HOARDS", 0);
    uint64_t number = ++submissions;
    if (number == fails_at) fail();
    if (number == 1) borrow_at_once(hoard);
    std::lock_guard guard(lock);
    if (!kinds[work.kind]) return overwrite_last_replay(work);
    if (work.node) has_timed_nodes = true;
    if (work.instance) last_replays[work.instance] = work.correlation, stale_instances.erase(work.instance);
    work.is_late ? late.push_back(work) : reserve(work);
  }

  // It says so in one callback, and then detaches itself.
  void fail() {
    CUpti_StateData data{};
    data.notification = {CUPTI_ERROR_UNKNOWN, "out of luck"};
    callback(CUPTI_CB_DOMAIN_STATE, CUPTI_CBID_STATE_FATAL_ERROR, &data);
    for (auto &domain : callbacks) std::fill(std::begin(domain), std::end(domain), false);
    std::fill(std::begin(kinds), std::end(kinds), false);
    has_failed = true;
  }

  Buffer borrow() {
    Buffer fresh;
    size_t most_records;
    request.load()(&fresh.memory, &fresh.size, &most_records);
    if (!fresh.memory && sim_cupti_version() < 27) abort();
    return fresh;
  }

  void borrow_at_once(size_t count) {
    std::vector<Buffer> hoard(count);
    for (Buffer &buffer : hoard) buffer = borrow();
    if (count && !hoard.back().memory) puts("refused");
    for (Buffer &buffer : hoard)
      if (buffer.memory) complete.load()(nullptr, 0, buffer.memory, buffer.size, 0);
  }

  // From 13.0 on, an untimed replay gives its end times to the instance's last timed one.
  void overwrite_last_replay(const Work &work) {
    auto last = last_replays.find(work.instance);
    if (last == last_replays.end() || sim_cupti_version() < 130000) return;
    for (Buffer &buffer : buffers)
      for (Work &record : buffer.records)
        if (record.correlation == last->second) record.end = work.end, buffer.last_end = std::max(buffer.last_end, work.end);
    stale_instances.insert(work.instance), last_replays.erase(last);
  }

  bool records(CUpti_ActivityKind kind) override { return kinds[kind]; }
  void launching(int change) override { launchers += change; }

  void calling(uint32_t id, int change) override { calls[id] += change, own_calls[id] += change; }

  // Another thread that is in a call with a callback crashes. A graph that has a stale way to be timed
  // faults the GPU, as does any once whole graphs have been timed.
  void finalize() {
    sim_stop_the_gpu(2);
    for (size_t id = 0; id < std::size(calls); id++)
      if (calls[id] > own_calls[id] && callbacks[CUPTI_CB_DOMAIN_DRIVER_API][id]) abort();
    std::lock_guard guard(lock);
    if (!stale_instances.empty() || kinds[CUPTI_ACTIVITY_KIND_GRAPH_TRACE]) sim_fault_the_gpu();
    for (auto &domain : callbacks) std::fill(std::begin(domain), std::end(domain), false);
    std::fill(std::begin(kinds), std::end(kinds), false);
    buffers.clear(), late.clear(), last_replays.clear();
    subscriber = nullptr, clock = {}, is_finalized = true, shares_buffers = false;
  }

  CUptiResult set(CUpti_ActivityKind kind, bool is_on) {
    bool is_of_calls = kind == CUPTI_ACTIVITY_KIND_DRIVER || kind == CUPTI_ACTIVITY_KIND_EXTERNAL_CORRELATION || kind == CUPTI_ACTIVITY_KIND_MARKER;
    if (launchers + slow_flushes > 0 && kind != CUPTI_ACTIVITY_KIND_UNIFIED_MEMORY_COUNTER && !is_of_calls) abort();
    if (kind >= CUPTI_ACTIVITY_KIND_COUNT) return CUPTI_ERROR_INVALID_KIND;
    if (is_on && kind == CUPTI_ACTIVITY_KIND_KERNEL && kinds[CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL]) return CUPTI_ERROR_NOT_COMPATIBLE;
    if (is_on && kind == CUPTI_ACTIVITY_KIND_GRAPH_TRACE && has_timed_nodes) abort();
    if (is_on) come_back();
    if (!is_on && sim_cupti_version() == 130000) abort();
    return kinds[kind] = is_on, CUPTI_SUCCESS;
  }

  void synchronized() override {
    static const int signal = sim_setting("SIM_SIGNAL_UNDER_LOCK", 0);
    if (!signal) return;
    // Other threads get here meanwhile, so each of them is interrupted in turn.
    usleep(2000);
    std::unique_lock guard(lock);
    errno = EDOM, raise(signal);
    if (errno != EDOM) abort();
    guard.unlock();
    // As on busy cores, it is interrupted again before its next launch, while another holds the lock.
    for (int i = 0; i < 100; i++) usleep(1000);
  }

  // Every record that has not been delivered loses its times, also those of good kernels.
  void faulted() override {
    std::lock_guard guard(lock);
    has_faulted = true;
  }

  void reserve(const Work &work) {
    pthread_t owner = has_own_buffers() ? pthread_self() : pthread_t{};
    auto found = std::find_if(buffers.rbegin(), buffers.rend(), [&](Buffer &b) { return b.is_open && b.owner == owner; });
    Buffer *buffer = found == buffers.rend() ? nullptr : &*found;
    if (buffer && buffer->used + record_size(work.kind) > buffer->size) {
      buffer->is_open = false, buffer = nullptr;
      changed.notify_all();
    }
    if (!buffer) {
      Buffer fresh = borrow();
      if (!fresh.memory) return (void)dropped++;
      fresh.owner = owner;
      buffer = &buffers.emplace_back(fresh);
    }
    buffer->used += record_size(work.kind);
    buffer->last_end = std::max(buffer->last_end, work.end);
    buffer->records.push_back(work);
  }

  std::list<Buffer> take_ready(bool is_flush, uint64_t now) {
    if (is_flush) late.remove_if([&](Work &work) { return work.end <= now && (reserve(work), true); });
    std::list<Buffer> ready;
    std::set<pthread_t> held;
    for (auto next = buffers.begin(); next != buffers.end();) {
      auto buffer = next++;
      if (is_flush && sim_cupti_version() >= 130000) buffer->is_open = false;
      bool is_finished = buffer->last_end <= now || has_faulted || (is_flush && is_forced);
      if (!is_finished) held.insert(buffer->owner);
      if (!held.count(buffer->owner) && (is_flush || !buffer->is_open)) ready.splice(ready.begin(), buffers, buffer);
    }
    return ready;
  }

  void deliver_forever() {
    for (std::unique_lock guard(lock);;) {
      if (flushes_asked == flushes_done) changed.wait_for(guard, std::chrono::milliseconds(50));
      uint64_t asked = flushes_asked, now = sim_now();
      std::list<Buffer> ready = take_ready(asked > flushes_done, now);
      bool lose_times = has_faulted;
      auto convert = clock.converter();
      guard.unlock();
      for (Buffer &buffer : ready) {
        uint8_t *to = buffer.memory + buffer.used;
        for (Work work : buffer.records) {
          if (lose_times || work.end > now) work.start = work.end = 0;
          work.start = convert(work.start), work.end = convert(work.end);
          write_record(to -= record_size(work.kind), work);
        }
        complete.load()(nullptr, 0, buffer.memory, buffer.size, buffer.used);
      }
      guard.lock();
      flushes_done = asked;
      changed.notify_all();
    }
  }
};

// CUPTI has names for calls that the driver does not have yet.
constexpr uint32_t NEWEST_DRIVER_CALL = 807;

Cupti &cupti = *new Cupti;

const struct { CUpti_CallbackDomain domain; uint32_t id; const char *name; } CALLBACK_NAMES[] = {
#include "callback_names.inc"
};

}  // namespace

CUptiResult cuptiGetVersion(uint32_t *version) { return *version = sim_cupti_version(), CUPTI_SUCCESS; }
CUptiResult cuptiGetTimestamp(uint64_t *now) { return *now = cupti.clock.read ? cupti.clock.read() : sim_now(), CUPTI_SUCCESS; }

CUptiResult cuptiActivityRegisterTimestampCallback(CUpti_TimestampCallbackFunc read) {
  std::lock_guard guard(cupti.lock);
  return cupti.clock = Clock::at_now(read), CUPTI_SUCCESS;
}

CUptiResult cuptiActivityPushExternalCorrelationId(CUpti_ExternalCorrelationKind, uint64_t id) { return external_ids.push_back(id), CUPTI_SUCCESS; }
CUptiResult cuptiActivityPopExternalCorrelationId(CUpti_ExternalCorrelationKind, uint64_t *) { return external_ids.pop_back(), CUPTI_SUCCESS; }

// Of NVTX, it has only the callbacks for plain pushes and pops, and the records of a domain's start/end ranges.
SIM_EXPORT int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t get_table) {
  static auto tell = [](CUpti_CallbackId id, const void *parameters) {
    CUpti_NvtxData data{};
    data.functionParams = parameters;
    return cupti.callback(CUPTI_CB_DOMAIN_NVTX, id, &data), 0;
  };
  NvtxFunctionTable slots;
  unsigned count;
  auto get_slots = static_cast<const NvtxExportTableCallbacks *>(get_table(NVTX_ETID_CALLBACKS))->GetModuleFunctionTable;
  get_slots(NVTX_CB_MODULE_CORE, &slots, &count);
  auto fill = [&](int slot, auto *function) { memcpy(slots[slot], &function, sizeof function); };
  fill(NVTX_CBID_CORE_RangePushA, +[](const char *name) { return tell(CUPTI_CBID_NVTX_nvtxRangePushA, &name); });
  fill(NVTX_CBID_CORE_RangePop, +[] { return tell(CUPTI_CBID_NVTX_nvtxRangePop, nullptr); });
  get_slots(NVTX_CB_MODULE_CORE2, &slots, &count);
  fill(NVTX_CBID_CORE2_DomainCreateA, +[](const char *name) { return strdup(name); });
  fill(NVTX_CBID_CORE2_DomainRegisterStringA, +[](void *, const char *text) { return strdup(text); });
  fill(NVTX_CBID_CORE2_DomainRangeStartEx, +[](void *domain, const nvtxEventAttributes_t *range) {
    static std::atomic<uint32_t> started;
    return cupti.record_marker(domain, ++started, range->message.ascii);
  });
  fill(NVTX_CBID_CORE2_DomainRangeEnd, +[](void *domain, uint64_t id) { cupti.record_marker(domain, id, nullptr); });
  return 1;
}

CUptiResult cuptiActivityEnableDriverApi(CUpti_CallbackId id, uint8_t enable) { return cupti.recorded_calls[id] = enable, CUPTI_SUCCESS; }

CUptiResult cuptiGetResultString(CUptiResult result, const char **text) {
  *text = result == CUPTI_ERROR_NOT_INITIALIZED ? "CUPTI_ERROR_NOT_INITIALIZED" : "CUPTI_ERROR_UNKNOWN";
  return CUPTI_SUCCESS;
}

CUptiResult cuptiGetCallbackName(CUpti_CallbackDomain domain, uint32_t id, const char **name) {
  for (auto &entry : CALLBACK_NAMES)
    if (entry.domain == domain && entry.id == id) return *name = entry.name, CUPTI_SUCCESS;
  return CUPTI_ERROR_INVALID_PARAMETER;
}

CUptiResult cuptiSubscribe(CUpti_SubscriberHandle *handle, CUpti_CallbackFunc subscriber, void *data) {
  if (auto refusal = sim_setting("SIM_CUPTI_REFUSES", 0)) return CUptiResult(refusal);
  if (cupti.subscriber) return CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
  cupti.come_back();
  cupti.subscriber = subscriber, cupti.subscriber_data = data;
  return *handle = reinterpret_cast<CUpti_SubscriberHandle>(&cupti), CUPTI_SUCCESS;
}

CUptiResult cuptiSubscribe_v2(CUpti_SubscriberHandle *handle, CUpti_CallbackFunc subscriber, void *data, CUpti_SubscriberParams *) {
  return cuptiSubscribe(handle, subscriber, data);
}

CUptiResult cuptiEnableCallback(uint32_t enable, CUpti_SubscriberHandle, CUpti_CallbackDomain domain, CUpti_CallbackId id) {
  bool is_too_new = domain == CUPTI_CB_DOMAIN_RESOURCE && id > 21 && sim_cupti_version() < 130000;
  is_too_new |= domain == CUPTI_CB_DOMAIN_DRIVER_API && id > NEWEST_DRIVER_CALL;
  is_too_new |= domain == CUPTI_CB_DOMAIN_STATE && sim_cupti_version() < 20;
  if (is_too_new) return CUPTI_ERROR_INVALID_PARAMETER;
  static const uint64_t refused = sim_setting("SIM_REFUSED_CALL", 0);
  if (refused && domain == CUPTI_CB_DOMAIN_DRIVER_API && id == refused) return CUPTI_ERROR_UNKNOWN;
  if (id == 0 && domain == CUPTI_CB_DOMAIN_DRIVER_API) return cuptiEnableDomain(enable, nullptr, domain);
  return cupti.callbacks[domain][id] = enable, CUPTI_SUCCESS;
}

CUptiResult cuptiEnableDomain(uint32_t enable, CUpti_SubscriberHandle, CUpti_CallbackDomain domain) {
  for (auto &is_enabled : cupti.callbacks[domain]) is_enabled = enable;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiUnsubscribe(CUpti_SubscriberHandle handle) {
  for (int domain = 0; domain < CUPTI_CB_DOMAIN_SIZE; domain++) cuptiEnableDomain(0, handle, CUpti_CallbackDomain(domain));
  return cupti.subscriber = nullptr, CUPTI_SUCCESS;
}

CUptiResult cuptiFinalize() {
  SIM_MAY_FAIL(CUptiResult);
  return cupti.finalize(), CUPTI_SUCCESS;
}

CUptiResult cuptiGetGraphId(CUgraph graph, uint32_t *id) {
  return graph ? *id = reinterpret_cast<Identified *>(graph)->id, CUPTI_SUCCESS : CUPTI_ERROR_INVALID_PARAMETER;
}

CUptiResult cuptiGetGraphExecId(CUgraphExec instance, uint32_t *id) { return cuptiGetGraphId(reinterpret_cast<CUgraph>(instance), id); }

CUptiResult cuptiGetGraphNodeId(CUgraphNode node, uint64_t *id) {
  return node ? *id = reinterpret_cast<Identified *>(node)->id, CUPTI_SUCCESS : CUPTI_ERROR_INVALID_PARAMETER;
}

CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc request, CUpti_BuffersCallbackCompleteFunc complete) {
  if (!cupti.request.exchange(request)) std::thread([] { cupti.deliver_forever(); }).detach();
  cupti.complete = complete;
  cupti.come_back();
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivitySetAttribute(CUpti_ActivityAttribute attribute, size_t *, void *value) {
  SIM_MAY_FAIL(CUptiResult);
  if (attribute == CUPTI_ACTIVITY_ATTR_PER_THREAD_ACTIVITY_BUFFER) cupti.shares_buffers = !*static_cast<uint8_t *>(value);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityEnableDeviceGraph(uint8_t is_on) { return cupti.kinds[CUPTI_ACTIVITY_KIND_DEVICE_GRAPH_TRACE] = is_on, CUPTI_SUCCESS; }

CUptiResult cuptiActivityConfigureUnifiedMemoryCounter(CUpti_ActivityUnifiedMemoryCounterConfig *, uint32_t) {
  return sim_setting("SIM_NO_MIGRATIONS", 0) ? CUPTI_ERROR_UM_PROFILING_NOT_SUPPORTED : CUPTI_SUCCESS;
}

CUptiResult cuptiActivityEnable(CUpti_ActivityKind kind) { return cupti.set(kind, true); }
CUptiResult cuptiActivityEnable_v2(CUpti_SubscriberHandle, CUpti_ActivityKind, CUpti_ActivityConfig *) { return CUPTI_ERROR_NOT_SUPPORTED; }
CUptiResult cuptiActivityDisable(CUpti_ActivityKind kind) { return cupti.set(kind, false); }

// In a forked child this hangs, as the real one does, because the delivering thread is gone.
CUptiResult cuptiActivityFlushAll(uint32_t flags) {
  // The real one would come back to life.
  if (cupti.is_finalized) abort();
  if (cupti.has_failed && (flags & CUPTI_ACTIVITY_FLAG_FLUSH_FORCED)) abort();
  // The real one crashes in such a launch only now and then.
  if (cupti.has_own_buffers() && cupti.launchers > 0) abort();
  cupti.slow_flushes++;
  auto status = SIM_TROUBLE();
  cupti.slow_flushes--;
  if (status) return CUptiResult(status);
  std::unique_lock guard(cupti.lock);
  cupti.is_forced = flags & CUPTI_ACTIVITY_FLAG_FLUSH_FORCED;
  uint64_t ticket = ++cupti.flushes_asked;
  cupti.changed.notify_all();
  cupti.changed.wait(guard, [&] { return cupti.flushes_done >= ticket; });
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetNextRecord(uint8_t *buffer, size_t valid, CUpti_Activity **record) {
  SIM_MAY_FAIL(CUptiResult);
  uint8_t *next = *record ? reinterpret_cast<uint8_t *>(*record) + record_size((*record)->kind) : buffer;
  if (next >= buffer + valid) return CUPTI_ERROR_MAX_LIMIT_REACHED;
  return *record = reinterpret_cast<CUpti_Activity *>(next), CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetNumDroppedRecords(CUcontext, uint32_t, size_t *dropped) {
  SIM_MAY_FAIL(CUptiResult);
  return *dropped = cupti.dropped.exchange(0), CUPTI_SUCCESS;
}
