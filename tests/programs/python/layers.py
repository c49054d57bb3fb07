"""A model that launches one `spin` kernel in each `mark`, and one more in that mark's backward."""

import gpu
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


class Mark(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        gpu.spin()
        context.save_for_backward(x)
        return x * 1

    @staticmethod
    def backward(context, gradient):
        (_,) = context.saved_tensors
        return mark(gradient)


mark = Mark.apply


class Leaf(nn.Linear):
    def __init__(self):
        super().__init__(4, 4)

    def forward(self, x):
        return mark(super().forward(x))


class Layer(nn.Module):
    """Its own marks are beside its children, and not on the way from one to the next."""

    def __init__(self):
        super().__init__()
        self.query, self.key, self.mlp = Leaf(), Leaf(), nn.Sequential(Leaf(), nn.ReLU(), Leaf())

    def forward(self, x):
        return x + self.mlp(mark(self.query(x)) * mark(self.key(x)))


class Encoder(nn.Module):
    reentrant = None

    def __init__(self):
        super().__init__()
        self.layer = nn.ModuleList([Layer(), Layer()])

    def forward(self, x):
        for layer in self.layer:
            is_plain = self.reentrant is None
            x = layer(x) if is_plain else checkpoint(layer, x, use_reentrant=self.reentrant)
        return x


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.shared, self.encoder = Leaf(), Encoder()

    def forward(self, x):
        return self.shared(self.encoder(self.shared(x)))


def make():
    torch.manual_seed(0)
    return Model().to(DEVICE), torch.randn(8, 4, device=DEVICE)
