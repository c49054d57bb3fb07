// The stand-in libcupti's range profiler, for a chip with a few metrics. As on a real one, a value
// needs its pass, kernel timing adds instructions, and a launch that is a range waits for its kernel.
// It also has the real one's traps, each of which is marked.
//
//   SIM_COUNTERS_ERROR   the error that asking for the GPU's counters gives

#include "sim.h"

#include <cupti_profiler_host.h>
#include <cupti_profiler_target.h>
#include <cupti_range_profiler.h>
#include <cupti_target.h>
#include <unistd.h>

#include <algorithm>
#include <bitset>
#include <cmath>
#include <mutex>
#include <string>
#include <vector>

namespace {

struct Metric {
  std::string base;
  const char *unit;
  // Those of one group fit in a pass. Group 0 is in every pass.
  int group;
  // A throughput's is times the duration.
  double (*of)(const Work &, bool is_timed);

  bool is_throughput() const { return unit == std::string("percent"); }
  const char *suffix() const { return is_throughput() ? ".avg.pct_of_peak_sustained_elapsed" : ".sum"; }
};

double threads(const Work &work) { return double(work.grid) * work.block; }

const std::vector<Metric> &METRICS = *new std::vector<Metric>{
    {"gpu__time_duration", "nanosecond", 0, [](const Work &work, bool) -> double { return work.duration; }},
    {"sm__ctas_launched", "cta", 1, [](const Work &work, bool) -> double { return work.grid; }},
    {"dram__bytes", "byte", 1, [](const Work &work, bool) -> double { return work.dram_bytes; }},
    {"smsp__inst_executed", "instruction", 1,
     [](const Work &work, bool is_timed) { return std::ceil(threads(work) / 32) * (is_timed ? 40 : 10); }},
    {"smsp__sass_thread_inst_executed_op_fadd_pred_on", "instruction", 2,
     [](const Work &work, bool) { return work.incremented ? threads(work) : 0; }},
    {"gpu__dram_throughput", "percent", 3, [](const Work &work, bool) { return work.dram_bytes / 40.0; }},
    {"gpu__compute_memory_throughput", "percent", 3, [](const Work &work, bool) { return work.dram_bytes / 30.0; }},
    {"sm__throughput", "percent", 4,
     [](const Work &work, bool) { return work.duration * (work.incremented ? 40.0 : 1.0); }},
};

// It is -1 for an unknown name.
int index_of(std::string name, bool may_be_base = false) {
  for (size_t i = 0; i < METRICS.size(); i++)
    if (name == METRICS[i].base + METRICS[i].suffix() || (may_be_base && name == METRICS[i].base)) return i;
  return -1;
}

// A config image is the groups that it needs, and a data image is this.
using Groups = std::bitset<8>;
struct Data {
  size_t ranges;
  Groups done;
  double values[8];
};

}  // namespace

struct CUpti_Profiler_Host_Object {
  Groups groups;
  std::vector<const char *> listed[CUPTI_METRIC_TYPE__COUNT];
};

struct CUpti_RangeProfiler_Object {
  int destroyed_before = sim_destroyed_contexts;
  Data *data = nullptr, pass{};
  size_t passes = 0;
  bool is_automatic = false, is_started = false, is_pushed = false, is_spoilt = false;
};

namespace {
std::mutex &lock = *new std::mutex;
CUpti_RangeProfiler_Object *enabled;
bool is_initialised;
CUptiResult refusal() { return CUptiResult(sim_setting("SIM_COUNTERS_ERROR", 0)); }
}  // namespace

void sim_count(const Work &work, bool is_timed) {
  std::lock_guard guard(lock);
  if (!enabled || !enabled->is_started || !work.name) return;
  // Trap: CUPTI 12 sees a kernel only in a range that was pushed.
  if (!enabled->is_pushed && sim_cupti_version() < 130000) return;
  if (enabled->is_automatic ? work.instance || enabled->pass.ranges++ : !enabled->is_pushed) return;
  for (size_t i = 0; i < METRICS.size(); i++) enabled->pass.values[i] += METRICS[i].of(work, is_timed);
  while (enabled->is_automatic && sim_now() < work.end) usleep(100);
}

#define HOST(function) CUptiResult cuptiProfilerHost##function(CUpti_Profiler_Host_##function##_Params *p)
#define RANGE(function) CUptiResult cuptiRangeProfiler##function(CUpti_RangeProfiler_##function##_Params *p)
#define OK return CUPTI_SUCCESS

CUptiResult cuptiProfilerInitialize(CUpti_Profiler_Initialize_Params *) { is_initialised = true; OK; }
CUptiResult cuptiDeviceGetChipName(CUpti_Device_GetChipName_Params *p) { p->pChipName = "SIM100"; OK; }

CUptiResult cuptiProfilerGetCounterAvailability(CUpti_Profiler_GetCounterAvailability_Params *p) {
  return p->counterAvailabilityImageSize = 1, is_initialised ? refusal() : CUPTI_ERROR_NOT_INITIALIZED;
}

HOST(Initialize) {
  if (p->pChipName != std::string("SIM100")) return CUPTI_ERROR_INVALID_PARAMETER;
  p->pHostObject = new CUpti_Profiler_Host_Object;
  for (const Metric &metric : METRICS)
    p->pHostObject->listed[metric.is_throughput() ? CUPTI_METRIC_TYPE_THROUGHPUT : CUPTI_METRIC_TYPE_COUNTER].push_back(metric.base.c_str());
  OK;
}

HOST(Deinitialize) { delete p->pHostObject; OK; }

HOST(GetBaseMetrics) {
  auto &listed = p->pHostObject->listed[p->metricType];
  p->ppMetricNames = listed.data(), p->numMetrics = listed.size();
  OK;
}

HOST(GetSubMetrics) {
  thread_local const char *suffix;
  suffix = METRICS.at(index_of(p->pMetricName, true)).suffix();
  p->ppSubMetrics = &suffix, p->numOfSubmetrics = 1;
  OK;
}

HOST(GetMetricProperties) {
  int index = index_of(p->pMetricName, sim_cupti_version() >= 130000);
  if (index < 0) return CUPTI_ERROR_INVALID_METRIC_NAME;
  p->pDimUnit = METRICS[index].unit, p->pDescription = "a stand-in's metric";
  p->metricType = METRICS[index].is_throughput() ? CUPTI_METRIC_TYPE_THROUGHPUT : CUPTI_METRIC_TYPE_COUNTER;
  OK;
}

HOST(ConfigAddMetrics) {
  for (size_t i = 0; i < p->numMetrics; i++) p->pHostObject->groups[METRICS.at(index_of(p->ppMetricNames[i])).group] = true;
  p->pHostObject->groups[0] = false;
  OK;
}

HOST(GetConfigImageSize) { p->configImageSize = sizeof(Groups); OK; }
HOST(GetConfigImage) { *reinterpret_cast<Groups *>(p->pConfigImage) = p->pHostObject->groups; OK; }
HOST(GetNumOfPasses) { p->numOfPasses = reinterpret_cast<Groups *>(p->pConfigImage)->count(); OK; }

HOST(EvaluateToGpuValues) {
  auto &data = *reinterpret_cast<const Data *>(p->pCounterDataImage);
  for (size_t i = 0; i < p->numMetrics; i++) {
    const Metric &metric = METRICS.at(index_of(p->ppMetricNames[i]));
    double value = data.values[&metric - &METRICS[0]] / (metric.is_throughput() ? data.values[0] : 1);
    p->pMetricValues[i] = data.done[metric.group] ? value : NAN;
  }
  OK;
}

// Trap: it runs a kernel, which no launch call announces.
RANGE(Enable) {
  Work own;
  own.name = "WaitNs", own.start = own.end = sim_now();
  sim_tool->submitted(own);
  std::lock_guard guard(lock);
  if (enabled) return CUPTI_ERROR_HARDWARE_BUSY;
  p->pRangeProfilerObject = enabled = new CUpti_RangeProfiler_Object;
  OK;
}

// Trap: it must come before the context ends.
RANGE(Disable) {
  std::lock_guard guard(lock);
  if (p->pRangeProfilerObject->destroyed_before != sim_destroyed_contexts) abort();
  delete enabled, enabled = nullptr;
  OK;
}

RANGE(GetCounterDataSize) { p->counterDataSize = sizeof(Data); OK; }

CUptiResult cuptiRangeProfilerCounterDataImageInitialize(CUpti_RangeProfiler_CounterDataImage_Initialize_Params *p) {
  *reinterpret_cast<Data *>(p->pCounterData) = {};
  OK;
}

RANGE(SetConfig) {
  std::lock_guard guard(lock);
  // Trap: only the first image is ever written.
  if (!enabled->data) enabled->data = reinterpret_cast<Data *>(p->pCounterDataImage);
  enabled->pass = {0, 1, {}};
  enabled->is_automatic = p->range == CUPTI_AutoRange;
  auto &groups = *reinterpret_cast<const Groups *>(p->pConfig);
  // Trap: the passes come in turn, whatever `passIndex` says.
  size_t due = enabled->passes++ % std::max<size_t>(groups.count(), 1);
  for (size_t group = 0, pass = 0; group < groups.size(); group++)
    if (groups[group] && pass++ == due) enabled->pass.done[group] = true;
  OK;
}

RANGE(Start) {
  std::lock_guard guard(lock);
  p->pRangeProfilerObject->is_started = !refusal();
  return refusal();
}

RANGE(PushRange) { std::lock_guard guard(lock); p->pRangeProfilerObject->is_pushed = true, enabled->pass.ranges = !enabled->is_automatic; OK; }
RANGE(PopRange) { std::lock_guard guard(lock); p->pRangeProfilerObject->is_pushed = false; OK; }
RANGE(Stop) { std::lock_guard guard(lock); p->pRangeProfilerObject->is_started = false; OK; }

RANGE(DecodeData) {
  SIM_MAY_FAIL(CUptiResult);
  Data &pass = p->pRangeProfilerObject->pass, &data = *p->pRangeProfilerObject->data;
  // Trap: a pass that gets no kernel spoils those after it.
  if (enabled->is_spoilt |= pass.ranges == 0) pass.done = 1;
  data.ranges = std::min<size_t>(pass.ranges, 1), data.done |= pass.done;
  for (size_t i = 0; i < METRICS.size(); i++)
    if (pass.done[METRICS[i].group]) data.values[i] = pass.values[i];
  OK;
}

RANGE(GetCounterDataInfo) { p->numTotalRanges = reinterpret_cast<const Data *>(p->pCounterDataImage)->ranges; OK; }
