// The library that the stand-in ncu has in a process. It writes a line to SIM_NCU_EVENTS for each
// kernel: its name, duration, blocks and device, whether it is a graph's, and the start/end ranges
// that are open.

#include "sim.h"

#include <nvtx3/nvToolsExt.h>

#include <csignal>
#include <cstdio>
#include <cstring>
#include <mutex>
#include <string>

namespace {

struct Injection : Tool {
  std::mutex lock;
  std::map<uint64_t, std::string> ranges;
  uint64_t started = 0;
  bool is_on = !getenv("NV_COMPUTE_PROFILER_IN_PROCESS");

  void write(const std::string &line) {
    FILE *file = fopen(getenv("SIM_NCU_EVENTS"), "a");
    fprintf(file, "%s\n", line.c_str());
    fclose(file);
  }

  void submitted(const Work &work) override {
    std::lock_guard guard(lock);
    if (!is_on || !work.name) return;
    std::string line = work.name;
    for (uint64_t number : {work.duration, uint64_t(work.grid), uint64_t(work.device)}) line += "\t" + std::to_string(number);
    line += work.node ? "\t1" : "\t0";
    for (auto &[id, range] : ranges) line += "\t" + std::to_string(id) + ":" + range;
    write(line);
    // ncu kills a program whose range it cannot capture.
    if (work.node && !ranges.empty() && sim_setting("SIM_NCU_RANGES", 0)) raise(SIGKILL);
  }

  void callback(CUpti_CallbackDomain, uint32_t, const void *) override {}
  bool records(CUpti_ActivityKind) override { return false; }
  void launching(int) override {}
  void synchronized() override {}
  void faulted() override {}
} &injection = *new Injection;

uint64_t start(const char *domain, const nvtxEventAttributes_t *range) {
  std::lock_guard guard(injection.lock);
  std::string name = range->message.ascii, payload = "none:none";
  if (range->payloadType) payload = "Uint64:" + std::to_string(range->payload.ullValue);
  injection.ranges[++injection.started] = domain + (":" + name + ":" + payload + ":none:none:ASCII:" + name);
  return injection.started;
}

void end(const char *, uint64_t id) {
  std::lock_guard guard(injection.lock);
  injection.ranges.erase(id);
}

int ignore() { return 0; }

}  // namespace

SIM_EXPORT int InitializeInjection() { return sim_tool = &injection, 1; }
SIM_EXPORT int nvInjBeginProfiling(void *) { return injection.is_on = true, sim_tool = &injection, 0; }
SIM_EXPORT int nvInjEndProfiling(void *) { return injection.is_on = false, injection.write("end"), 0; }

SIM_EXPORT int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t get_export_table) {
  auto callbacks = static_cast<const NvtxExportTableCallbacks *>(get_export_table(NVTX_ETID_CALLBACKS));
  NvtxFunctionTable table;
  unsigned size;
#define SET(id, function) *table[NVTX_CBID_##id] = reinterpret_cast<NvtxFunctionPointer>(function)
  callbacks->GetModuleFunctionTable(NVTX_CB_MODULE_CORE, &table, &size);
  SET(CORE_RangePushA, ignore), SET(CORE_RangePop, ignore);
  callbacks->GetModuleFunctionTable(NVTX_CB_MODULE_CORE2, &table, &size);
  SET(CORE2_DomainRangePushEx, ignore), SET(CORE2_DomainRangePop, ignore), SET(CORE2_DomainCreateA, strdup);
  SET(CORE2_DomainRangeStartEx, start), SET(CORE2_DomainRangeEnd, end);
  return 1;
}
