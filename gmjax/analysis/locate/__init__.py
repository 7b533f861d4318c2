"""`locate`: from an agent, a bank and an edit to the sites and channels that carry it."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Bool, Float, PyTree

from gmjax.agents import Agent
from gmjax.analysis.locate import carriers, patching, signals, slopes
from gmjax.analysis.locate.patching import Seen
from gmjax.analysis.locate.records import Activity, Located, LocatedSite, Signal
from gmjax.analysis.study import Sizes, Study, Subject
from gmjax.banks.bank import MAX_BANK_BYTES, Bank
from gmjax.engine.fit import described, mismatch, require_fit
from gmjax.engine.rows import take
from gmjax.envs.contract import Edit, Env
from gmjax.errors import InputError, require_choice, require_count
from gmjax.results import Estimate, statistics
from gmjax.runtime import progress as progress_display
from gmjax.runtime import seeds
from gmjax.version import __version__

_LEAST_KL = 1e-9  # nats; below it, the rounding of float32 logits would decide the shares
_TOP = 3  # channels of a site that get an interval and a picture


def locate(
    agent: Agent,
    bank: Bank,
    edit: str | Edit | Callable[[Any], Any] | None = None,
    *,
    sites: Sequence[str] | None = None,
    exact: bool = True,
    passes: int = 2,
    ablate: Sequence[str] | None = None,
    controls: Sequence[Agent] = (),
    profile: bool = True,
    max_steps: int | None = None,
    seed: seeds.Seed = 0,
    progress: bool = True,
) -> Located:
    """Finds the sites and channels through which an edit changes the policy.

    A channel's share is 1 - sum KL(edited, patched) / sum KL(edited, base) over the bank, where
    "patched" is the base state with that channel alone taken from the edited one. Channels
    interact, so shares need not sum to 1.

    Args:
        agent: The agent to look into.
        bank: The base states. Those whose observation the edit does not change are left out.
        edit: Whatever `Bank.edit` takes. By default, the environment's first goal edit.
        sites: The sites to patch; by default all.
        exact: Whether to patch. Without it there is only the estimate, and no carriers.
        passes: The estimate's gradient passes, 1 or 2. One takes half the time, but misses what
            passes through units that are saturated in the base state.
        ablate: The sites at which to zero the carriers and play episodes. By default, the hidden
            site with the fewest.
        controls: Agents to set beside this one in the profile.
        profile: Whether to follow G, D_F and the probes from site to site, beside the proxy edit,
            the controls and an untrained network.
        max_steps: Ends the ablation's episodes early; by default the environment's limit holds.
        seed: Decides the held-out layouts, the random channels and the sampled actions.
        progress: Whether to show progress.

    Returns:
        A mapping from each site to a `LocatedSite`.

    >>> bank, agent = gmjax.make_bank(gmjax.make("maze"), 8), gmjax.load_agent("maze/gm-0")
    >>> gmjax.locate(agent, bank, sites=["fc"], exact=False, profile=False)["fc"].estimated.shape
    (128,)
    """
    if not isinstance(bank, Bank) or not len(bank):
        raise InputError("locate needs a Bank with at least one state, such as make_bank gives.")
    env, seed = bank.env, seeds.as_number(seed)
    controls = [controls] if isinstance(controls, Agent) else list(controls)
    for each in (agent, *controls):
        require_fit(env, each)
    bank.require_live()
    sites = _chosen(sites, list(agent.sites))
    ablate = None if ablate is None else _chosen(ablate, sites)
    if not sites:
        raise InputError("locate needs at least one site.")
    if ablate and not (exact and env.playable):
        raise InputError("Ablation needs exact patching, and an environment that can be played.")
    if controls and not profile:
        raise InputError("Controls are compared in the profile, which is turned off.")
    for control in controls:
        if not set(sites) & set(control.sites):
            raise InputError(f"The control {control.name!r} has none of these sites.")
    require_count("passes", passes, 1, 2)
    if max_steps is not None:
        require_count("The step limit", max_steps, 1, 2**30)
    _require_room([agent, *controls], sites, len(bank))
    if (edit := edit or _first_edit(env, "goal")) is None:
        raise InputError(f"{env.name} has no goal edit; name the edit to locate.")
    name = (
        edit if isinstance(edit, str) else getattr(edit, "name", getattr(edit, "__name__", "edit"))
    )

    with progress_display.shown(progress):
        notes = [*env.caveats, *filter(None, (mismatch(env, a) for a in (agent, *controls)))]
        before, after = bank.observations(), bank.edit(edit).observations()  # type: ignore[arg-type]
        usable = _usable(agent, before, after, notes)
        bank, (before, after) = bank[usable], take((before, after), usable)
        base, edited = (patching.see(agent, x, sites) for x in (before, after))
        kl = np.asarray(edited.policy.kl(base.policy), float)
        held_out = _half(Bank(env, bank.states).levels, seed)  # by layout, not by episode
        if kl.mean() < _LEAST_KL:
            notes.append("The edit does not change the policy, so no channel has a share of it.")
            blank = {site: np.full(h.shape[-1], np.nan) for site, h in base.sites.items()}
            found = {site: LocatedSite(x if exact else None, x, {}) for site, x in blank.items()}
        else:
            found = _channels(agent, base, edited, bank.levels, held_out, exact, passes, notes)
        activity = _activity(agent, found, *take((before, after), [int(kl.argmax())]))
        del base, edited
        if ablate is None:
            ablate = _narrowest(found, env)
            if not ablate and exact and env.playable:
                notes.append(
                    "Nothing was ablated: at no hidden site do only some channels carry it."
                )
        for site in ablate:
            if chosen := found[site].carriers:
                ablation = carriers.zeroing(agent, bank[held_out], site, chosen, seed, max_steps)
                found[site] = found[site]._replace(ablation=ablation)
        followed = (
            _profile(agent, controls, bank, sites, before, {name: after}, seed) if profile else []
        )
    about = {
        "gmjax_version": __version__,
        "environment": described(env),
        "environment_version": env.version,
        "agent": agent.name,
        "temperature": agent.temperature,
        "edit": name,
        "seed": seed,
        "passes": int(passes),
        "states": len(bank),
        "levels": len(np.unique(bank.levels)),
        "held_out_states": int(held_out.sum()),
        "max_steps": int(max_steps or env.max_steps),
    }
    falls_at = signals.steepest_fall(followed[0]) if followed else None
    return Located(
        found, statistics.Sample(bank.levels).mean(kl), followed, falls_at, notes, activity, about
    )


def _chosen(names: Sequence[str] | None, known: list[str]) -> list[str]:
    names = known if names is None else [names] if isinstance(names, str) else list(names)
    for name in names:
        require_choice("site", name, known)
    return [name for name in known if name in names]


def _first_edit(env: Env, role: str) -> str | None:
    return next((edit.name for edit in env.edits if edit.role == role), None)


def _require_room(agents: Sequence[Agent], sites: Sequence[str], states: int) -> None:
    """The activations of the base, the edit and the proxy edit are held at once."""
    sizes = (sum(math.prod(x) for s, x in agent.sites.items() if s in sites) for agent in agents)
    if states > (most := MAX_BANK_BYTES // (3 * 4 * max(sizes))):
        raise InputError(
            f"The activations of {states:,} states would take over {MAX_BANK_BYTES >> 30} GiB. "
            f"Use at most {most:,} states, or fewer sites."
        )


def _usable(
    agent: Agent, before: PyTree, after: PyTree, notes: list[str]
) -> Bool[np.ndarray, " n"]:
    base, edited = agent.policy(before), agent.policy(after)
    if not (base.is_finite() & edited.is_finite()).all():
        raise InputError(f"Agent {agent.name!r} gives a policy that is not finite.")
    seen, unmasks = signals.changed(before, after), np.isinf(edited.kl(base))
    if not seen.any():
        raise InputError("The edit changes nothing that the agent sees, in any state of the bank.")
    if (unmasks | ~seen).all():
        raise InputError("The edit unmasks an action in every state, so each KL is infinite.")
    for left_out, why in ((~seen, "changes nothing that is seen"), (unmasks, "unmasks an action")):
        if left_out.any():
            notes.append(f"Left out: {left_out.sum()} of {len(seen)} states where the edit {why}.")
    return seen & ~unmasks


def _half(levels: np.ndarray, seed: int) -> Bool[np.ndarray, " n"]:
    layouts = np.random.default_rng(seed).permutation(np.unique(levels))
    return np.isin(levels, layouts[: len(layouts) // 2])


def _channels(
    agent: Agent,
    base: Seen,
    edited: Seen,
    levels: np.ndarray,
    held_out: Bool[np.ndarray, " n"],
    exact: bool,
    passes: int,
    notes: list[str],
) -> dict[str, LocatedSite]:
    found = {}
    with progress_display.task("Patching channels", 1 + exact * len(base.sites)) as advance:
        estimates = slopes.estimate_each_channel(agent, base, edited, passes)
        advance(1)
        for site, estimate in estimates.items():
            found[site] = LocatedSite(None, shares(estimate), {})
            if not exact:
                continue
            alone = patching.each_channel(agent, site, base, edited)
            top = {
                c: _share(alone[:, c], alone[:, -1], levels) for c in _ranked(shares(alone))[:_TOP]
            }
            found[site] = found[site]._replace(patched=shares(alone), top=top)
            chosen, joint = _carriers(agent, site, base, edited, alone, ~held_out)
            if chosen and held_out.any():
                carried = _share(joint[held_out], alone[held_out, -1], levels[held_out])
                found[site] = found[site]._replace(carriers=chosen, carried=carried)
            advance(1)
    if exact and not held_out.any():
        notes.append("Carriers need two layouts or more: some to choose on, and some to score on.")
    elif exact and (lacking := [site for site in found if not found[site].carriers]):
        notes.append(
            f"No set of channels at {', '.join(lacking)} carries 90% of the change on the layouts "
            "chosen on. The change lies on the others, or a body state takes it round the site."
        )
    return found


def _carriers(
    agent: Agent,
    site: str,
    base: Seen,
    edited: Seen,
    alone: Float[np.ndarray, "n channels_and_none"],
    rows: Bool[np.ndarray, " n"],
) -> tuple[tuple[int, ...], Float[np.ndarray, " n"]]:
    """The set chosen on `rows`, and every state's KL with it patched."""
    if alone[rows, -1].mean() < _LEAST_KL:
        return (), alone[:, -1]
    joint: dict[tuple[int, ...], np.ndarray] = {(): alone[:, -1]}

    def share(channels: tuple[int, ...]) -> float:
        if channels not in joint:
            joint[channels] = patching.together(agent, site, base, edited, channels)
        return 1 - joint[channels][rows].sum() / alone[rows, -1].sum()

    def ranking(beside: tuple[int, ...]) -> list[int]:
        kl = patching.each_channel(agent, site, base, edited, beside) if beside else alone
        return _ranked(shares(kl[rows]))

    chosen = carriers.fewest(ranking, share)
    return chosen, joint[chosen]


def shares(kl: Float[np.ndarray, "n channels_and_none"]) -> Float[np.ndarray, " channels"]:
    """Pooled over states. The last column is the KL with nothing patched."""
    return (kl[:, -1:] - kl[:, :-1]).sum(axis=0) / kl[:, -1].sum()


def _share(patched: np.ndarray, base: np.ndarray, levels: np.ndarray) -> Estimate:
    return statistics.Sample(levels).of_means(lambda left, whole: 1 - left / whole, patched, base)


def _ranked(values: np.ndarray) -> list[int]:
    return np.argsort(-values, kind="stable").tolist()


def _narrowest(found: dict[str, LocatedSite], env: Env) -> list[str]:
    counts = {
        name: (len(site.carriers), -len(site.estimated))
        for name, site in found.items()
        if name != "input" and 0 < len(site.carriers) < len(site.estimated)
    }
    return sorted(counts, key=counts.__getitem__)[:1] if env.playable else []


def _activity(
    agent: Agent, found: dict[str, LocatedSite], before: PyTree, after: PyTree
) -> Activity:
    spatial = [s for s, shape in agent.sites.items() if len(shape) == 3 and s in {"input", *found}]
    if not spatial:
        return Activity(None, {})
    pair = jax.tree.map(lambda a, b: np.concatenate([a, b]), before, after)
    sites = {site: np.asarray(h) for site, h in agent.encode_sites(pair, spatial).items()}
    frames, maps = sites.pop("input", None), {}
    for site, h in sites.items():
        if np.isfinite(estimated := found[site].estimated).any():
            maps[site] = {c: h[..., c] for c in found[site].top or _ranked(estimated)[:_TOP]}
    return Activity(frames, maps)


def _profile(
    agent: Agent,
    controls: Sequence[Agent],
    bank: Bank,
    sites: Sequence[str],
    before: PyTree,
    edits: dict[str, PyTree],
    seed: int,
) -> list[Signal]:
    subjects = [Subject(agent, "agents"), *(Subject(control, "controls") for control in controls)]
    untrained_key, key = jax.random.split(seeds.as_key(seed))
    if agent.can_renew:
        subjects.append(Subject(agent.reinitialized(untrained_key), "untrained"))
    study = Study(bank.env, bank, tuple(subjects), Sizes(), key, untrained_key)
    if (proxy := _first_edit(bank.env, "proxy")) and proxy not in edits:
        edits = edits | {proxy: bank.edit(proxy).observations()}
    found: list[Signal] = []
    with progress_display.task("Following the edit", len(subjects)) as advance:
        for subject in subjects:
            own = [site for site in subject.agent.sites if site in sites]
            # All take the proxy edit too, so that networks of one shape share a program.
            both = signals.follow(study, subject, own, before, edits)
            found += both if subject is subjects[0] else both[:1]
            advance(1)
    return found
