// The least that any tool must do to time ranges: its push and pop read the processor's counter.
// Load it with NVTX_INJECTION64_PATH.

#include <nvtx3/nvToolsExt.h>

static volatile uint64_t ticks;

static int read_counter() {
#ifdef __x86_64__
  ticks = __builtin_ia32_rdtsc();
#else
  uint64_t now;
  asm volatile("isb; mrs %0, cntvct_el0" : "=r"(now));
  ticks = now;
#endif
  return 0;
}

extern "C" int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t get_export_table) {
  auto callbacks = static_cast<const NvtxExportTableCallbacks *>(get_export_table(NVTX_ETID_CALLBACKS));
  NvtxFunctionTable table;
  unsigned size;
  callbacks->GetModuleFunctionTable(NVTX_CB_MODULE_CORE, &table, &size);
  *table[NVTX_CBID_CORE_RangePushA] = *table[NVTX_CBID_CORE_RangePop] = reinterpret_cast<NvtxFunctionPointer>(read_counter);
  return 1;
}
