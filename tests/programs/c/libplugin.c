// A library with NVTX tables of its own, which it first uses inside `dlopen`.
#include "gpu.h"

__attribute__((constructor)) static void on_load(void) { RANGE("constructor") {} }

void in_plugin_range(void (*spin_for)(uint64_t)) { RANGE("plugin") spin_for(1000); }
