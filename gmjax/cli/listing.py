"""`gmjax list`: the environments and the shipped agents."""


def list_everything() -> None:
    """Show the environments and the shipped agents."""
    from gmjax import agents, envs

    print("Environments: " + ", ".join(envs.ENVIRONMENTS))
    for name in agents.list_agents():
        print(name)
