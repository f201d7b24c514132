"""Splitting a study's steps between machines."""

from scipy.cluster.hierarchy import DisjointSet

from .grid import Grid, Step


def steps_of_shard(grid: Grid, shard: int, shards: int) -> list[Step]:
    """Steps that may need the same run, whatever a search chooses, stay in one shard."""
    steps = grid.steps()
    if shards == 1:
        return steps
    needs, linked = [_possible_runs(grid, step) for step in steps], DisjointSet()
    for runs in needs:
        for run in runs:
            linked.add(run)
            linked.merge(runs[0], run)
    roots = [linked[runs[0]] for runs in needs]
    parts = {root: index for index, root in enumerate(dict.fromkeys(roots))}
    return [step for step, root in zip(steps, roots, strict=True) if parts[root] % shards == shard - 1]


def _possible_runs(grid: Grid, step: Step) -> list[str]:
    """Those of its search, and its own for each outcome of that."""
    trials = grid.trials(step.arm, step.training)
    runs = [grid.task(one, trial.trial or {}).run.id for trial in trials for one in (trial, step)]
    return runs or [grid.task(step, {}).run.id]
