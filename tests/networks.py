"""Models as users write them, awkward habits included."""

import torch
import torch.nn.functional as F
from torch import nn


def small_mlp(outputs=3):
    return nn.Sequential(
        nn.Linear(6, 16), nn.ReLU(), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, outputs)
    )


def with_statistics(model):
    """Give batch norms and zero-initialised heads the kind of values that training leaves."""
    for module in model.modules():
        if isinstance(module, nn.modules.batchnorm._BatchNorm):
            module.running_mean.normal_(0, 0.1)
            module.running_var.uniform_(0.5, 1.5)
            module.weight.data.uniform_(0.5, 1.2)
            module.bias.data.normal_(0, 0.1)
        elif isinstance(module, nn.Linear) and not module.weight.any():
            module.weight.data.normal_(0, 0.3)
    return model.eval()


class Branching(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second, self.head = nn.Linear(6, 8), nn.Linear(8, 8), nn.Linear(8, 3)

    def forward(self, x):
        h = self.first(x).relu()
        if h.abs().sum() > 1e9:
            h = h / 2
        return self.head(self.second(h).relu())


class ThroughNumpy(Branching):
    def forward(self, x):
        h = torch.from_numpy(self.first(x).detach().numpy().clip(0))
        return self.head(self.second(h).relu())


class InPlace(nn.Module):
    """Writes into its input, and into a tensor that was computed before the first site."""

    def __init__(self):
        super().__init__()
        self.embed, self.inner, self.head = nn.Linear(6, 8), nn.Linear(8, 8), nn.Linear(8, 3)

    def forward(self, x):
        x *= 2
        h = self.embed(x)
        h += self.inner(h.tanh())
        padded = torch.zeros(len(x), 8, device=x.device)
        padded[:, :6] = h[:, :6]
        return self.head(padded)


class Shared(nn.Module):
    """Calls one layer twice, declares the head first, and has a head that nobody uses."""

    def __init__(self):
        super().__init__()
        self.head, self.unused = nn.Linear(6, 3), nn.Linear(6, 5)
        self.step, self.norm = nn.Linear(6, 6), nn.BatchNorm1d(3)

    def forward(self, x):
        h = F.gelu(self.step(F.gelu(self.step(x))))
        return {"extra": self.unused(h), "logits": self.norm(self.head(h)).log_softmax(1)}


class Viewing(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.fc, self.head = nn.Conv2d(3, 4, 3), nn.Linear(784, 8), nn.Linear(8, 1)
        self.same = nn.Conv2d(4, 4, 3, padding="same", groups=2, dilation=2)

    def forward(self, x):
        h = self.same(F.relu(self.conv(x), inplace=True))
        return self.head(F.dropout(self.fc(h.view(h.size(0), -1)), 0.5, self.training)).squeeze()


class Text(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(20, 8), nn.Linear(8, 3)
        layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, 2)

    def forward(self, tokens, padding):
        return self.head(self.encoder(self.embed(tokens), src_key_padding_mask=padding)[:, 0])


class Signal(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv1d(1, 4, 3), nn.BatchNorm1d(4)
        self.across, self.across_norm = nn.Linear(4, 4), nn.BatchNorm1d(4)
        self.head = nn.utils.parametrizations.weight_norm(nn.Linear(16, 3))

    def forward(self, x):
        h = self.norm(self.conv(x[:, None])).relu()
        return self.head(self.across_norm(self.across(h)).flatten(1))


class Trimming(Branching):
    """Lets its data decide a shape."""

    def forward(self, x):
        h = self.first(x).relu()
        h = torch.cat([h[:, : (x > 9).sum() + 4], h[:, 4:]], 1)[:, :8]
        return self.head(self.second(h).relu())


class Routing(Branching):
    def forward(self, x):
        h = torch.zeros(len(x), 8)
        rare = x[:, 0] > 1
        if x[rare].shape[0]:
            h[rare] = self.first(x[rare])
        return self.head(self.second(h).relu())


class Pooling(nn.Module):
    """Pools by a softmax, which does not make it a transformer, and has a hook of its own."""

    def __init__(self):
        super().__init__()
        self.item, self.score = nn.Linear(2, 8), nn.Linear(8, 1)
        self.hidden, self.head = nn.Linear(8, 8), nn.Linear(8, 3)
        self.hidden.register_forward_hook(lambda module, inputs, output: output * 2)

    def forward(self, x):
        h = self.item(x.view(-1, 3, 2)).tanh()
        pooled = self.score(h).softmax(1).transpose(1, 2) @ h
        return self.head(self.hidden(pooled[:, 0]).relu())
