"""`gmjax check`: finds the usual mistakes in an environment."""

from gmjax.cli import options


def check(
    env_name: options.EnvName,
    scale: options.Scale = None,
    mode: options.Mode = None,
    env_option: options.EnvOptions = None,
    seed: options.Seed = 0,
) -> None:
    """Find the usual mistakes in an environment, and say how to mend each."""
    import gmjax
    from gmjax.analysis.checking import missing_parts
    from gmjax.report import table

    env = gmjax.make(env_name, **options.env_settings(scale, mode, env_option))
    doubts = gmjax.check_env(env, seed)
    warned = f", with {len(doubts)} warning{'s' * (len(doubts) > 1)}" if doubts else ""
    print(f"{env.name} passes{warned}.")
    if missing := missing_parts(env):
        print(f"\n{table(['Optional part', 'would add'], list(missing.items()))}")
