"""CTC against PyTorch, an hour of speech, a profile against a band, and training on transcripts against one chain."""

import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np

import wonham as wh
from benchmarks.places import ROOT
from benchmarks.timing import best_times, duration, figure, speed_up, table, timed


def speech(frames: int, labels: int, classes: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Scores like a trained network's: blanks, and a peak for each label. It misses one label in twenty."""
    random = np.random.default_rng(seed)
    target, truth = random.integers(1, classes, labels), np.zeros(frames, np.int64)
    heard = np.where(random.random(labels) < 0.05, random.integers(classes, size=labels), target)
    truth[2 * np.sort(random.choice(frames // 2, labels, replace=False))] = heard
    logits = random.standard_normal((frames, classes), np.float32)
    logits[np.arange(frames), truth] += 8
    return logits - np.log(np.exp(logits).sum(axis=1, keepdims=True)), target


def _ctc(batch: int, frames: int, labels: int, classes: int) -> list[str]:
    import torch

    scores, targets = map(np.array, zip(*(speech(frames, labels, classes, seed) for seed in range(batch)), strict=True))
    ours = partial(wh.ctc_align, *((scores, targets) if batch > 1 else (scores[0], targets[0])))
    tensors = torch.from_numpy(scores.swapaxes(0, 1).copy()), torch.from_numpy(targets)
    loss = partial(torch.nn.functional.ctc_loss, *tensors, [frames] * batch, [labels] * batch, reduction="sum")
    if not np.isclose(ours().log_likelihood, -loss().item(), rtol=1e-4) or ours().words != targets.ravel().tolist():
        raise AssertionError("PyTorch and wonham differ in the CTC likelihood")
    times = best_times({"sum": lambda: ours().log_likelihood, "path": lambda: ours().states, "torch": loss}, 0.2)
    name = f"{batch} x {frames:,} frames, {labels} labels of {classes:,}"
    return [
        name,
        f"{speed_up(times['torch'] / times['sum'])} {duration(times['sum'])}",
        *map(duration, [times["torch"], times["path"]]),
    ]


def hour(frames: int, labels: int) -> None:
    """Run in a process of its own, so that its peak memory is its own."""
    wh.ctc_align(*speech(20_000, 500, 32)).segments()
    aligned = wh.ctc_align(*speech(frames, labels, 32))
    seconds = timed(aligned.segments)[0], timed(lambda: aligned.log_likelihood)[0]
    with Path("/proc/self/status").open() as status:
        print(*seconds, next(int(line.split()[1]) * 1024 for line in status if line.startswith("VmHWM")))


def _hour(frames: int, labels: int) -> list[str]:
    code = f"from benchmarks.alignment import hour; hour({frames}, {labels})"
    path, likelihood, peak = map(float, subprocess.check_output([sys.executable, "-c", code], cwd=ROOT).split())
    return [f"{frames:,} frames, {labels:,} labels", duration(path), duration(likelihood), f"{peak / 1e9:.2f} GB"]


def profile(columns: int) -> wh.HMM:
    """A protein profile, with a match, an insert and a silent delete state in each column."""
    edges = {}
    for j in range(columns + 1):
        to_match, to_insert, to_delete = f"M{j + 1}", f"I{j}", f"D{j + 1}" if j < columns else f"I{j}"
        edges |= {(f"M{j}", to_match): 0.94, (f"I{j}", to_match): 0.6, (f"I{j}", to_insert): 0.4}
        edges |= {(f"M{j}", to_insert): 0.03, (f"M{j}", to_delete): 0.03 if j < columns else 0.06}
        edges |= {(f"D{j}", to_match): 0.6, (f"D{j}", to_delete): 0.4} if j else {}
    emits = {f"M{j}": j for j in range(1, columns + 1)} | {f"I{j}": 0 for j in range(columns + 1)}
    table = np.vstack([np.full(20, 0.05), np.random.default_rng(0).dirichlet(np.full(20, 0.3), columns)])
    return wh.HMM(wh.Graph(edges, start="M0", end=f"M{columns + 1}", emits=emits), wh.Categorical(table))


def _profile(columns: int, sequences: int) -> list[str]:
    model = profile(columns)
    data = wh.Data.from_sequences([model.simulate(10 * columns, seed=seed).observations for seed in range(sequences)])
    states = (edges := len(model.transition.edges)) // 3 + 1
    band = wh.HMM(wh.Banded(states), wh.Categorical(np.random.default_rng(0).dirichlet(np.full(20, 0.3), states)))
    cells = [f"{columns:,} columns, {edges:,} edges, {sequences} sequence(s)"]
    for verb in ("log_likelihood", "viterbi"):
        calls = {name: partial(getattr(one, verb), data) for name, one in (("profile", model), ("band", band))}
        for call in calls.values():
            call()
        ours, theirs = best_times(calls, 0.2).values()
        cells.append(f"**{figure(ours / theirs)}x** {duration(ours / data.n_rows)} a row")
    return cells


def _training(utterances: int, vocabulary: int, iterations: int = 10) -> list[str]:
    """Words of 5 states and 13 channels, 3 to 7 of them in an utterance, and about 4 rows in a state."""
    random = np.random.default_rng(0)
    means = random.normal(size=(vocabulary, 5, 13))
    transcripts = [random.integers(vocabulary, size=random.integers(3, 8)) for _ in range(utterances)]

    def drawn(states: np.ndarray) -> np.ndarray:
        return random.normal(states.repeat(random.geometric(0.25, len(states)), axis=0))

    def rough(states: np.ndarray) -> wh.HMM:
        end = 0.3 * (np.arange(len(states)) == len(states) - 1)
        return wh.HMM(wh.LeftToRight(len(states), [0.7, 0.3]), wh.Gaussian(random.normal(states, 1), 2), end=end)

    spoken = wh.Data.from_sequences([drawn(means[words].reshape(-1, 13)) for words in transcripts])
    alike = wh.Data.from_sequences([drawn(means[:5].reshape(-1, 13)) for _ in transcripts])
    lexicon, chain = wh.Lexicon(dict(enumerate(map(rough, means)))), rough(means[:5].reshape(-1, 13))
    options = {"method": "em", "max_iterations": iterations, "tolerance": 0}
    calls = {
        "words": partial(lexicon.fit, spoken, transcripts, **options),
        "chain": partial(chain.fit, alike, **options),
    }
    steps = [len(call().history) * data.n_rows for call, data in zip(calls.values(), (spoken, alike), strict=True)]
    ours, theirs = np.divide(list(best_times(calls).values()), steps)
    return [
        f"{utterances:,} utterances of {vocabulary} words",
        f"**{figure(ours / theirs)}x** {duration(ours)}",
        duration(theirs),
    ]


def run(scale: float = 1.0) -> str:
    def scaled(count: int) -> int:
        return max(2, int(count * scale))

    shapes = (
        (1, 100, 10, 32),
        (1, 500, 100, 32),
        (1, 1500, 400, 32),
        (scaled(32), 500, 100, 32),
        (scaled(32), 200, 40, 1000),
    )
    profiles = [_profile(columns, count) for columns, count in ((200, 1), (200, scaled(64)), (scaled(1000), 1))]
    return "\n\n".join(
        [
            table(["CTC", "`log_likelihood`", "PyTorch's `ctc_loss`", "the path"], [_ctc(*shape) for shape in shapes]),
            table(
                ["an hour of speech", "the path", "the likelihood", "peak memory"],
                [_hour(scaled(180_000), scaled(50_000))],
            ),
            table(["a profile's time, against a band's", "`log_likelihood`", "`viterbi`"], profiles),
            table(
                ["a row in a pass of EM", "`Lexicon.fit`", "one chain"],
                [_training(scaled(1000), size) for size in (10, 100)],
            ),
        ]
    )
