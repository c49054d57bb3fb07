"""One rank of a torchrun job. Its DataLoader's forked workers open a range for each item."""

import torch
import torch.distributed as dist
from torch.cuda import nvtx


class Items(torch.utils.data.Dataset):
    def __len__(self):
        return 8 * (1 + dist.get_rank())

    def __getitem__(self, index):
        with nvtx.range("load"):
            return torch.ones(4)


dist.init_process_group("gloo")
total = torch.zeros(4, device="cuda")
with nvtx.range("epoch"):
    for item in torch.utils.data.DataLoader(Items(), num_workers=2, multiprocessing_context="fork"):
        with nvtx.range("step"):
            total += item[0].cuda()
dist.all_reduce(total)
assert total[0].item() == 24
dist.destroy_process_group()
