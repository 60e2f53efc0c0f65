"""Train a small network and a chain together, without labels.

Each of three hidden regimes makes y a different curve in x. The network gives each state's mean and spread from x.
"""

from itertools import permutations

import torch
from torch import nn
from torch.distributions import Normal

import wonham as wh
from wonham.torch import log_likelihood

STATES, SEQUENCES, LONGEST, NOISE = 3, 24, 80, 0.25
MATRIX = 0.85 * torch.eye(STATES) + 0.05


class NeuralHMM(nn.Module):
    def __init__(self):
        super().__init__()
        self.start = nn.Parameter(torch.zeros(STATES))
        self.moves = nn.Parameter(2 * torch.eye(STATES))
        self.levels = nn.Parameter(torch.linspace(-1, 1, STATES))  # tells the states apart at the outset
        self.network = nn.Sequential(nn.Linear(1, 16), nn.Tanh(), nn.Linear(16, 2 * STATES))

    def scores(self, x, y):
        mean, log_std = self.network(x[..., None]).chunk(2, dim=-1)
        return Normal(self.levels + mean, log_std.exp()).log_prob(y[..., None])

    def forward(self, x, y, lengths):
        return log_likelihood(self.start.softmax(-1), self.moves.softmax(-1), self.scores(x, y), lengths)


def curves(x):
    return torch.stack([torch.sin(2 * x) - 2, x / 2, x**2 / 2 + 1.5], dim=-1)


def simulate(seed):
    """A padded batch: x, y, the lengths and the true states."""
    chain = wh.HMM(MATRIX.numpy(), wh.Gaussian([0] * STATES, [NOISE] * STATES))
    run = chain.simulate(SEQUENCES * LONGEST, seed=seed)
    states, noise = (torch.tensor(own).view(SEQUENCES, LONGEST) for own in (run.indices, run.observations))
    x = 4 * torch.rand(SEQUENCES, LONGEST) - 2
    y = curves(x).gather(-1, states[..., None])[..., 0] + noise.float()
    return x, y, torch.randint(20, LONGEST + 1, (SEQUENCES,)), states


def main():
    torch.manual_seed(0)
    model, (x, y, lengths, _) = NeuralHMM(), simulate(0)
    optimiser = torch.optim.Adam(model.parameters(), lr=0.03)
    for _ in range(200):
        optimiser.zero_grad()
        loss = -model(x, y, lengths).sum() / lengths.sum()
        loss.backward()
        optimiser.step()

    x, y, lengths, states = simulate(1)
    with torch.no_grad():
        ideal = Normal(curves(x), NOISE).log_prob(y[..., None])
        truth = log_likelihood(torch.ones(STATES) / STATES, MATRIX, ideal, lengths).sum() / lengths.sum()
        learnt = model(x, y, lengths).sum() / lengths.sum()
        # With Scores, every verb of a model works on the network's output.
        decoder = wh.HMM(model.moves.softmax(-1).numpy(), wh.Scores(), initial=model.start.softmax(-1).numpy())
        kept = torch.arange(LONGEST) < lengths[:, None]
        path = decoder.viterbi(wh.Data(model.scores(x, y)[kept].numpy(), lengths=lengths.tolist()))
    found = torch.tensor(path.indices)  # without labels, the states come out in any order
    right = max((torch.tensor(order)[found] == states[kept]).float().mean() for order in permutations(range(STATES)))
    return truth.item(), learnt.item(), right.item()


if __name__ == "__main__":
    print("Log-likelihood a row of new data: truth {:.3f}, network {:.3f}. States right: {:.1%}.".format(*main()))
