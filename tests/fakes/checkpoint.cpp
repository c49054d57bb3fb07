// The stand-in libcheckpoint. Like the real one it restores pinned host memory too, and leaves what
// it has restored in the cache.

#include "sim.h"

#include <cupti_checkpoint.h>

#include <string>

namespace NV::Cupti::Checkpoint {

using Copies = std::map<char *, std::string>;

CUptiResult cuptiCheckpointSave(CUpti_Checkpoint *const handle) {
  SIM_MAY_FAIL(CUptiResult);
  auto copies = new Copies;
  for (auto [start, bytes] : sim_memory()) copies->emplace(start, std::string(start, bytes));
  return handle->pPriv = copies, CUPTI_SUCCESS;
}

// One that fails has restored the first half of each allocation.
CUptiResult cuptiCheckpointRestore(CUpti_Checkpoint *const handle) {
  auto status = CUptiResult(SIM_TROUBLE());
  for (auto &[start, copy] : *static_cast<Copies *>(handle->pPriv)) copy.copy(start, copy.size() / (status ? 2 : 1));
  return sim_fill_cache(), status;
}

CUptiResult cuptiCheckpointFree(CUpti_Checkpoint *const handle) {
  delete static_cast<Copies *>(handle->pPriv);
  return handle->pPriv = nullptr, CUPTI_SUCCESS;
}

}  // namespace NV::Cupti::Checkpoint
