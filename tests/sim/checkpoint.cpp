// The stand-in libcheckpoint. Like the real one it restores pinned host memory too, and leaves what
// it has restored in the cache.

#include "sim.h"

#include <cupti_checkpoint.h>

#include <algorithm>
#include <string>

namespace NV::Cupti::Checkpoint {

using Copies = std::map<char *, std::string>;

CUptiResult cuptiCheckpointSave(CUpti_Checkpoint *const handle) {
  auto copies = new Copies;
  for (auto [start, bytes] : sim_memory()) copies->emplace(start, std::string(start, bytes));
  return handle->pPriv = copies, CUPTI_SUCCESS;
}

// SIM_RESTORES is how many times it works.
CUptiResult cuptiCheckpointRestore(CUpti_Checkpoint *const handle) {
  static uint64_t left = sim_setting("SIM_RESTORES", UINT64_MAX);
  if (left == 0) return CUPTI_ERROR_UNKNOWN;
  for (auto &[start, copy] : *static_cast<Copies *>(handle->pPriv)) std::copy(copy.begin(), copy.end(), start);
  return left--, sim_fill_cache(), CUPTI_SUCCESS;
}

CUptiResult cuptiCheckpointFree(CUpti_Checkpoint *const handle) {
  delete static_cast<Copies *>(handle->pPriv);
  return handle->pPriv = nullptr, CUPTI_SUCCESS;
}

}  // namespace NV::Cupti::Checkpoint
