"""`rayx contest` on the first test cases, checked by plain PyTorch and timed against AWP.

python benchmarks/contest.py --model mlp --data fashion-mnist --out runs/contest

Both methods run on one core. AWP attacks each of the first --awp cases towards every other class.
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np
import torch
from harness import make_problem

import rayx
from rayx.commands.rashomon.baselines import WeightAttack
from rayx.data.splitting import stratified_order

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--model", required=True)
parser.add_argument("--data", required=True)
parser.add_argument("--out", required=True, type=Path)
parser.add_argument("--weights")
parser.add_argument("--limit", type=int, default=1000)
parser.add_argument("--awp", type=int, default=30)
parser.add_argument("--settings", type=json.loads, default={}, help="for both methods, as JSON")
args = parser.parse_args()
torch.set_num_threads(1)
torch.set_flush_denormal(True)

weights = args.weights or rayx.train(args.model, args.data, args.out / "model", **args.settings).out
one_core = {"evaluators": 1, "cpus_per_evaluator": 1, "gpus_per_evaluator": 0}
found = rayx.contest(
    args.model,
    args.data,
    args.out / "contest",
    weights=weights,
    limit=args.limit,
    **one_core,
    **args.settings,
)
run = rayx.open_run(found.out)
cases, seconds = run.cases, run.trials["eval_seconds"].mean()
curve = (
    f"{share:.1%} at {epsilon:.1%}" for epsilon, share in zip(*found.curve.values(), strict=True)
)
print(f"{found.cases} cases of {seconds:.3f} s each. Witnessed: {', '.join(curve)}.")
print(f"Of those at 5%, {found.holds_on_test:.1%} hold on test data. Mean range: {found.vpr:.3f}.")

problem = make_problem(args.model, args.data, weights, method="awp", **args.settings)
val, test, model = problem.splits.val, problem.splits.test, run.reference.load()


@torch.no_grad()
def plain(z, inputs):
    """Logits, with γ = 1 + tanh(·) and β = tanh(·) put on each site by a hook."""
    sites, hooks = problem.projection.sites, []
    parts = torch.tensor(z).tanh().view(2, -1).split([site.channels for site in sites], 1)
    for site, (change, beta) in zip(sites, parts, strict=True):

        def film(module, given, h, change=change, beta=beta):
            shape = (-1, *[1] * (h.ndim - 2))
            return h * (1 + change.view(shape)) + beta.view(shape)

        hooks.append(model.get_submodule(site.module).register_forward_hook(film))
    logits = torch.cat([model(batch) for batch in inputs.split(64 if inputs.ndim > 2 else 4096)])
    for hook in hooks:
        hook.remove()
    return logits


on_val, on_cases = (run.preprocess(s.inputs) for s in (val, test.take(slice(len(cases)))))
latents, labels = run.record.stack("z")[:], torch.tensor(val.labels)
own = plain(0 * latents[0], on_cases).argmax(1)
own_loss = torch.nn.functional.cross_entropy(plain(0 * latents[0], on_val).double(), labels)
flipped, gap = 0, 0
for member, rows in cases.groupby("member"):
    loss = torch.nn.functional.cross_entropy(plain(latents[member], on_val).double(), labels)
    gap = max(gap, (rows["flip_cost"] - float(loss / own_loss - 1)).abs().max())
    at = rows.index.tolist()
    flipped += int((plain(latents[member], on_cases[at]).argmax(1) != own[at]).sum())
print(f"Plain hooks confirm {flipped} of {cases['member'].count()} flips, and costs to {gap:.0e}.")

attack, rivals = WeightAttack(problem), problem.predictor.task.rivals
turns, start, won = np.argsort(stratified_order(test.labels, seed=0)), time.perf_counter(), []
for row in range(args.awp):
    tries = [attack({"draw": int(turns[row]) * rivals + rival}) for rival in range(rivals)]
    won.append(any(t["member"] and t["test_log_probs"][row].argmax() != own[row] for t in tries))
theirs = (time.perf_counter() - start) / args.awp
print(
    f"AWP takes {theirs:.2f} s a case, {theirs / seconds:.1f} times as long. Of the first "
    f"{args.awp} cases it flips {sum(won)} at 5%, and contest "
    f"{cases['contested'][: args.awp].sum()}."
)
