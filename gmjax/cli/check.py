"""`gmjax check`: finds the usual mistakes in an environment."""

import gmjax
from gmjax.cli import options
from gmjax.cli.task import Task


def check(
    task: Task,
    seed: options.Seed = 0,
) -> None:
    """Find the usual mistakes in an environment, and say how to mend each."""
    from gmjax.analysis.checking import missing_parts
    from gmjax.report import table

    env = task.with_found(gmjax.make(task.env_name, **task.settings))
    doubts = gmjax.check_env(env, seed)
    warned = f", with {len(doubts)} warning{'s' * (len(doubts) > 1)}" if doubts else ""
    print(f"{env.name} passes{warned}.")
    if missing := missing_parts(env):
        print(
            f"\n{table(['It lacks this optional part', 'which would add'], list(missing.items()))}"
        )
