// The stand-in NVML. Like an H100's, its power is a reading of 20 ms that changes every 100 ms, its
// energy counter moves every 100 ms, and its utilisation every 200 ms. GPM's counters move every
// 100 ms, and 70 ms late.
//
// GPU number N draws 100 + 10 N watts, and 500 more while a kernel of this process runs. It is then
// also throttled, and its clock is lower.
//
//   SIM_NVML_LACKS  words from: init uuid memory utilization power history energy clocks gpm margin permission
//   SIM_NVML_COPIES if set, kernels keep the memory busy and not the tensor cores
//   SIM_NVML_START_MS  how long it takes to start
//   SIM_NVML_HANGS  if set, reading the energy never returns
//   SIM_NVML_MARGINS  the thermal margins that it gives in turn, with spaces between; the last one stays
//   SIM_NVML_LOG    a file that gets a line for each margin that is read, and each change of the clocks

#include "sim.h"

#define NVML_NO_UNVERSIONED_FUNC_DEFS
#include <nvml.h>
#include <unistd.h>

#include <cstdio>
#include <cstring>
#include <mutex>
#include <string>

#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

struct nvmlDevice_st {
  int number;
  bool is_instance;
};

struct nvmlGpmSample_st {
  int number;
  uint64_t time;
};

namespace {

constexpr uint64_t MS = 1000000, GIB = 1ull << 30;
nvmlDevice_st devices[2][SIM_MOST_GPUS];
// The real one has locks too, and holds them for milliseconds while it reads the energy.
std::mutex &lock = *new std::mutex;

bool lacks(const char *word) {
  const char *words = getenv("SIM_NVML_LACKS");
  return words && strstr(words, word);
}

#define UNLESS_LACKING(word) \
  if (lacks(word)) return NVML_ERROR_NOT_SUPPORTED
// A MIG instance has only its memory.
#define OF_BOARD(word) \
  if (lacks(word) || device->is_instance) return NVML_ERROR_NOT_SUPPORTED

uint64_t last_multiple(uint64_t period) { return sim_now() / period * period; }
double busy(int number, uint64_t end, uint64_t length) { return double(sim_busy_ns(number, end - length, end)) / length; }
unsigned milliwatts(int number, double busy) { return 1000 * (100 + 10 * number + 500 * busy); }
unsigned power_at(int number, uint64_t time) { return milliwatts(number, busy(number, time, 20 * MS)); }
unsigned utilization_at(int number, uint64_t time) { return 100 * busy(number, time, 200 * MS); }
bool is_busy(nvmlDevice_t device) { return busy(device->number, last_multiple(100 * MS), 20 * MS) > 0.5; }

std::string uuid_of(const nvmlDevice_st &device) {
  char byte[3];
  snprintf(byte, sizeof byte, "%02x", uint8_t(sim_uuid_byte(device.number, device.is_instance)));
  std::string text = device.is_instance ? "MIG" : "GPU";
  for (int i = 0; i < 16; i++) text += (i == 0 || (i >= 4 && i <= 10 && i % 2 == 0) ? "-" : "") + std::string(byte);
  return text;
}

void log_line(const char *what, nvmlDevice_t device, long value) {
  if (FILE *file = getenv("SIM_NVML_LOG") ? fopen(getenv("SIM_NVML_LOG"), "a") : nullptr) {
    fprintf(file, "%s %d %ld\n", what, device->number, value);
    fclose(file);
  }
}

}  // namespace

nvmlReturn_t nvmlInit_v2() {
  if (const char *ms = getenv("SIM_NVML_START_MS")) usleep(1000 * atoi(ms));
  std::lock_guard guard(lock);
  for (int i = 0; i < 2 * SIM_MOST_GPUS; i++) devices[i % 2][i / 2] = {i / 2, i % 2 == 1};
  return lacks("init") ? NVML_ERROR_DRIVER_NOT_LOADED : NVML_SUCCESS;
}

nvmlReturn_t nvmlInitWithFlags(unsigned) { return nvmlInit_v2(); }
nvmlReturn_t nvmlShutdown() { return NVML_SUCCESS; }
nvmlReturn_t nvmlSystemGetDriverVersion(char *text, unsigned size) { return snprintf(text, size, "580.0"), NVML_SUCCESS; }
nvmlReturn_t nvmlSystemGetNVMLVersion(char *text, unsigned size) { return snprintf(text, size, "13.580.0"), NVML_SUCCESS; }

nvmlReturn_t nvmlDeviceGetHandleByUUID(const char *uuid, nvmlDevice_t *found) {
  for (auto &kind : devices)
    for (auto &device : kind)
      if (uuid_of(device) == uuid && !lacks("uuid")) return *found = &device, NVML_SUCCESS;
  return NVML_ERROR_NOT_FOUND;
}

nvmlReturn_t nvmlDeviceGetDeviceHandleFromMigDeviceHandle(nvmlDevice_t instance, nvmlDevice_t *board) {
  return *board = &devices[0][instance->number], NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char *text, unsigned size) {
  return snprintf(text, size, "%s", uuid_of(*device).c_str()), NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetIndex(nvmlDevice_t device, unsigned *index) { return *index = device->number, NVML_SUCCESS; }

nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t *memory) {
  UNLESS_LACKING("memory");
  memory->total = (device->is_instance ? 10 : 80) * GIB;
  memory->used = (1 + device->number) * GIB;
  memory->free = memory->total - memory->used;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t device, nvmlUtilization_t *rates) {
  OF_BOARD("utilization");
  return rates->gpu = utilization_at(device->number, last_multiple(200 * MS)), NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetFieldValues(nvmlDevice_t device, int count, nvmlFieldValue_t *fields) {
  for (nvmlFieldValue_t *field = fields; field < fields + count; field++) {
    bool is_known = field->fieldId == NVML_FI_DEV_POWER_INSTANT && !lacks("power") && !device->is_instance;
    field->nvmlReturn = is_known ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
    field->valueType = NVML_VALUE_TYPE_UNSIGNED_INT;
    field->value.uiVal = power_at(device->number, last_multiple(100 * MS));
  }
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetPowerUsage(nvmlDevice_t device, unsigned *power) {
  OF_BOARD("power");
  return *power = milliwatts(device->number, busy(device->number, sim_now(), 1000 * MS)), NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetSamples(nvmlDevice_t device, nvmlSamplingType_t kind, unsigned long long seen_us,
                                  nvmlValueType_t *type, unsigned *count, nvmlSample_t *samples) {
  bool is_power = kind == NVML_TOTAL_POWER_SAMPLES;
  OF_BOARD("history");
  OF_BOARD(is_power ? "power" : "utilization");
  *type = NVML_VALUE_TYPE_UNSIGNED_INT;
  if (!samples) return *count = 120, NVML_SUCCESS;
  uint64_t period = (is_power ? 20 : 200) * MS, last = last_multiple(period);
  unsigned room = *count;
  *count = 0;
  for (uint64_t time = last - (room - 1) * period; time <= last; time += period) {
    if (time / 1000 <= seen_us) continue;
    samples[*count].timeStamp = time / 1000;
    samples[(*count)++].sampleValue.uiVal = (is_power ? power_at : utilization_at)(device->number, time);
  }
  return *count ? NVML_SUCCESS : NVML_ERROR_NOT_FOUND;
}

nvmlReturn_t nvmlDeviceGetTotalEnergyConsumption(nvmlDevice_t device, unsigned long long *millijoules) {
  OF_BOARD("energy");
  std::lock_guard guard(lock);
  usleep(3000);
  while (getenv("SIM_NVML_HANGS")) pause();
  static uint64_t counted_until[SIM_MOST_GPUS], counted[SIM_MOST_GPUS];
  uint64_t now = last_multiple(100 * MS), &then = counted_until[device->number];
  if (then && now > then) counted[device->number] += milliwatts(device->number, busy(device->number, now, now - then)) * ((now - then) / MS) / 1000;
  then = now;
  return *millijoules = 5000000000 + counted[device->number], NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetTemperature(nvmlDevice_t device, nvmlTemperatureSensors_t, unsigned *celsius) {
  OF_BOARD("clocks");
  return *celsius = 40 + device->number, NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetClockInfo(nvmlDevice_t device, nvmlClockType_t clock, unsigned *megahertz) {
  OF_BOARD("clocks");
  return *megahertz = clock == NVML_CLOCK_MEM ? 2619 : is_busy(device) ? 1400 : 1980, NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetCurrentClocksThrottleReasons(nvmlDevice_t device, unsigned long long *reasons) {
  OF_BOARD("clocks");
  return *reasons = is_busy(device) ? nvmlClocksEventReasonSwPowerCap : nvmlClocksEventReasonGpuIdle, NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMarginTemperature(nvmlDevice_t device, nvmlMarginTemperature_t *margin) {
  OF_BOARD("margin");
  static char *rest = getenv("SIM_NVML_MARGINS");
  static long last = 50;
  if (rest && *rest) last = strtol(rest, &rest, 10);
  log_line("margin", device, last);
  return margin->marginTemperature = last, NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceSetGpuLockedClocks(nvmlDevice_t device, unsigned least, unsigned most) {
  if (lacks("permission")) return NVML_ERROR_NO_PERMISSION;
  return log_line("lock", device, least == NVML_CLOCK_LIMIT_ID_TDP && most == least), NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceResetGpuLockedClocks(nvmlDevice_t device) { return log_line("reset", device, 0), NVML_SUCCESS; }

nvmlReturn_t nvmlGpmQueryDeviceSupport(nvmlDevice_t, nvmlGpmSupport_t *support) {
  return support->isSupportedDevice = !lacks("gpm"), NVML_SUCCESS;
}

nvmlReturn_t nvmlGpmSampleAlloc(nvmlGpmSample_t *sample) { return *sample = new nvmlGpmSample_st, NVML_SUCCESS; }
nvmlReturn_t nvmlGpmSampleFree(nvmlGpmSample_t sample) { return delete sample, NVML_SUCCESS; }

nvmlReturn_t nvmlGpmSampleGet(nvmlDevice_t device, nvmlGpmSample_t sample) {
  return *sample = {device->number, (sim_now() - 70 * MS) / (100 * MS) * (100 * MS)}, NVML_SUCCESS;
}

// Samples that are under 100 ms apart give zeros.
nvmlReturn_t nvmlGpmMetricsGet(nvmlGpmMetricsGet_t *request) {
  uint64_t end = request->sample2->time, length = end - request->sample1->time;
  for (auto *metric = request->metrics; metric < request->metrics + request->numMetrics; metric++) {
    unsigned id = metric->metricId;
    bool is_copying = getenv("SIM_NVML_COPIES");
    double most = id == NVML_GPM_METRIC_SM_UTIL ? 90 : 10;
    if (id == (is_copying ? NVML_GPM_METRIC_DRAM_BW_UTIL : NVML_GPM_METRIC_ANY_TENSOR_UTIL)) most = 60;
    metric->value = length < 100 * MS ? 0 : most * busy(request->sample1->number, end, length);
    metric->nvmlReturn = NVML_SUCCESS;
  }
  return NVML_SUCCESS;
}
