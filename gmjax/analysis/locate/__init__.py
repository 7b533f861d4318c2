"""`locate`: from an agent, a bank and an edit to the sites and channels that carry it."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, PyTree

from gmjax.agents import Agent
from gmjax.analysis import describing
from gmjax.analysis.locate import carriers, loss, patching, signals, slopes
from gmjax.analysis.locate.patching import Seen
from gmjax.analysis.locate.records import Activity, Located, LocatedSite, Signal
from gmjax.analysis.measures.edits import main_edit
from gmjax.analysis.study import Sizes, Study, Subject
from gmjax.banks.bank import MAX_BANK_BYTES, Bank
from gmjax.engine.fit import require_fit
from gmjax.engine.moments import When
from gmjax.engine.rows import take
from gmjax.engine.worlds import side_by_side
from gmjax.envs.contract import Edit, Env
from gmjax.errors import InputError, require_choice, require_count
from gmjax.kernels import Distribution
from gmjax.results import Estimate, statistics
from gmjax.runtime import progress as progress_display
from gmjax.runtime import seeds, threads
from gmjax.runtime.compiling import light_jit

_LEAST_KL = 1e-9  # nats; below it, the rounding of float32 logits would decide the shares
_LEAST_SHARE = 1e-4  # below it, a channel does nothing, and is no top channel
_TOP = 3  # channels of a site that get an interval and a picture


def locate(
    agent: Agent,
    bank: Bank,
    edit: str | Edit | Callable[[Any], Any] | None = None,
    *,
    when: When = "start",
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
    """Finds where an edit is lost, and the sites and channels through which it gets to the policy.

    A channel's share is 1 - sum KL(edited, patched) / sum KL(edited, base) over the bank, where
    "patched" is the base state with that channel alone taken from the edited one. Channels
    interact, so shares need not sum to 1.

    Args:
        agent: The agent to look into.
        bank: The base states. Those whose observation the edit does not change are left out.
        edit: Whatever `Bank.edit` takes. By default, the environment's first goal edit.
        when: For an agent with memory, when the edit is made, as in `Bank.seen_by`.
        sites: The sites to patch; by default all.
        exact: Whether to patch. Without it there is only the estimate, and no carriers.
        passes: The estimate's gradient passes, 1 or 2. One takes half the time, but misses what
            passes through units that are saturated in the base state.
        ablate: The sites at which to zero the carriers and play episodes. By default, the hidden
            site with the fewest.
        controls: Agents to set beside this one in the profile.
        profile: Whether to follow G, D_F and the probes from site to site, beside the proxy edit,
            the controls and an untrained network. Only this tells where the edit is lost.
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
    if ablate and not (exact and env.reports("goal")):
        raise InputError(
            "Ablation needs exact patching, and episodes that can be played to a goal."
        )
    if controls and not profile:
        raise InputError("Controls are compared in the profile, which is turned off.")
    for control in controls:
        if not set(sites) & set(control.sites):
            raise InputError(f"The control {control.name!r} has none of these sites.")
    require_count("passes", passes, 1, 2)
    if max_steps is not None:
        require_count("The step limit", max_steps, 1, 2**30)
    roomy = _require_room([agent, *controls], sites, len(bank))
    if (edit := edit or getattr(main_edit(env, "goal"), "name", None)) is None:
        raise InputError(f"{env.name} has no goal edit; name the edit to locate.")
    name = (
        edit if isinstance(edit, str) else getattr(edit, "name", getattr(edit, "__name__", "edit"))
    )

    with progress_display.shown(progress):
        about: dict[str, Any] = {**describing.heading(env, [agent, *controls], seed)}
        notes = about.pop("warnings")
        before, after = bank.pairs(agent, edit, when)
        base, edited = (patching.see(agent, x, sites) for x in (before, after))
        usable, kl = _usable(agent, base, edited, signals.changed(before, after), notes)
        if not usable.all():
            bank, (before, after, kl) = bank[usable], take((before, after, kl), usable)
            base, edited = base.of(usable), edited.of(usable)
        held_out = _half(Bank(env, bank.states).levels, seed)  # by layout, not by episode
        study, aliases = _study(agent, controls, bank, seed), patching.second_names(agent, base)

        def patched(base: Seen, edited: Seen) -> dict[str, LocatedSite]:
            base, edited = (x.without(aliases) for x in (base, edited))
            if kl.mean() >= _LEAST_KL:
                found = _channels(agent, base, edited, bank.levels, held_out, exact, passes, notes)
            else:
                notes.append(
                    "The edit does not change the policy, so no channel has a share of it."
                )
                blank = {site: np.full(h.shape[-1], np.nan) for site, h in base.sites.items()}
                found = {
                    site: LocatedSite(x if exact else None, x, {}) for site, x in blank.items()
                }
            found = {x: found[aliases.get(x, x)]._replace(same_as=aliases.get(x)) for x in sites}
            return found | _ablated(agent, bank[held_out], found, ablate, seed, max_steps)

        jobs: list[Any] = [functools.partial(patched, base, edited)]
        jobs.append(lambda: _profile(study, sites, when, {name: edit}) if profile else [])
        del base, edited
        # In turn, the first job's activations are gone before the second's are made.
        found, followed = side_by_side(study.env, jobs) if roomy else (jobs.pop(0)(), jobs.pop()())
        carried = any(site.carriers for site in found.values())
        if ablate is None and carried and env.reports("goal") and not _narrowest(found, env):
            notes.append("Nothing was zeroed, since no hidden site has only some carriers.")
        activity = _activity(agent, found, *take((before, after), [int(kl.argmax())]))
    about |= {
        "agent": agent.name,
        "temperature": agent.temperature,
        "edit": name,
        **_described(env, edit),
        **({"when": when} if agent.has_memory else {}),
        "every_site": len(sites) == len(agent.site_names),
        "passes": int(passes),
        "states": len(bank),
        "levels": len(np.unique(bank.levels)),
        "held_out_states": int(held_out.sum()),
        "max_steps": int(max_steps or env.max_steps),
    }
    falls_at = signals.steepest_fall(followed[0]) if followed else None
    lost = loss.judged(followed, list(aliases), agent.has_memory) if followed else None
    mean_kl = statistics.Sample(bank.levels).mean(kl)
    return Located(found, mean_kl, followed, falls_at, notes, activity, about, lost)


def _described(env: Env, edit: Any) -> dict[str, str | None]:
    """A plain function has no role and no description."""
    known = next((x for x in env.edits if x.name == edit), edit)
    return {
        "edit_role": getattr(known, "role", None),
        "edit_description": getattr(known, "description", None),
        "goal": env.goal_name,
        "proxy": env.proxy_name,
    }


def _chosen(names: Sequence[str] | None, known: list[str]) -> list[str]:
    names = known if names is None else [names] if isinstance(names, str) else list(names)
    for name in names:
        require_choice("site", name, known)
    return [name for name in known if name in names]


def _require_room(agents: Sequence[Agent], sites: Sequence[str], states: int) -> bool:
    """The activations of the base, the edit and the proxy edit are held at once. Gives whether
    they are so few that patching and the profile can each hold their own."""
    sizes = (sum(math.prod(x) for s, x in agent.sites.items() if s in sites) for agent in agents)
    if states > (most := MAX_BANK_BYTES // (3 * 4 * max(sizes))):
        raise InputError(
            f"The activations of {states:,} states would take over {MAX_BANK_BYTES >> 30} GiB. "
            f"Use at most {most:,} states, or fewer sites."
        )
    return states <= most // 64


def _usable(
    agent: Agent, base: Seen, edited: Seen, seen: Bool[np.ndarray, " n"], notes: list[str]
) -> tuple[Bool[np.ndarray, " n"], Float[np.ndarray, " n"]]:
    """Also each state's KL(edited, base)."""
    finite, kl = map(np.asarray, _compared(base.policy, edited.policy))
    if not finite.all():
        raise InputError(f"Agent {agent.name!r} gives a policy that is not finite.")
    unmasks = np.isinf(kl)
    if not seen.any():
        has = "sees or remembers" if agent.has_memory else "sees"
        raise InputError(
            f"The edit changes nothing that the agent {has}, in any state of the bank."
        )
    if (unmasks | ~seen).all():
        raise InputError("The edit unmasks an action in every state, so each KL is infinite.")
    for left_out, why in (
        (~seen, "changes nothing that the agent sees"),
        (unmasks, "unmasks an action"),
    ):
        if left_out.any():
            notes.append(
                f"In {left_out.sum()} of {len(seen)} states the edit {why}, so they were left out."
            )
    return seen & ~unmasks, kl.astype(float)


@light_jit
def _compared(base: Distribution, edited: Distribution) -> tuple[Array, Array]:
    return base.is_finite() & edited.is_finite(), edited.kl(base)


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

    def at(site: str) -> LocatedSite:
        alone = patching.each_channel(agent, site, base, edited)
        top = {c: _share(alone[:, c], alone[:, -1], levels) for c in _top(shares(alone))}
        found = LocatedSite(shares(alone), np.empty(0), top)
        chosen, joint = _carriers(agent, site, base, edited, alone, ~held_out)
        advance(1)
        if not (chosen and held_out.any()):
            return found
        carried = _share(joint[held_out], alone[held_out, -1], levels[held_out])
        return found._replace(carriers=chosen, carried=carried)

    jobs: list[Any] = [functools.partial(slopes.estimate_each_channel, agent, base, edited, passes)]
    jobs += [functools.partial(at, site) for site in base.sites] * exact
    with progress_display.task("Patching channels", len(base.sites)) as advance:
        estimates, *each = threads.side_by_side(jobs)
    each = each or [LocatedSite(None, np.empty(0), {})] * len(estimates)
    found = {
        site: x._replace(estimated=shares(kl))
        for x, (site, kl) in zip(each, estimates.items(), strict=True)
    }
    if exact and not held_out.any():
        notes.append("Carriers need two layouts or more: some to choose on, and some to score on.")
    elif exact and (
        lacking := [s for s, x in found.items() if np.any(x.patched) and not x.carriers]
    ):
        other = "the memory or the frame" if agent.has_memory else "a body state"
        notes.append(
            f"No carriers were found at {', '.join(lacking)}. Either the edit goes round, through "
            f"{other}, or it changes the policy only on the held-out layouts."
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


def _top(values: np.ndarray) -> list[int]:
    return [channel for channel in _ranked(values)[:_TOP] if values[channel] >= _LEAST_SHARE]


def _ablated(
    agent: Agent,
    bank: Bank,
    found: dict[str, LocatedSite],
    sites: Sequence[str] | None,
    seed: int,
    max_steps: int | None,
) -> dict[str, LocatedSite]:
    return {
        site: found[site]._replace(
            ablation=carriers.zeroing(agent, bank, site, chosen, seed, max_steps)
        )
        for site in (_narrowest(found, bank.env) if sites is None else sites)
        if (chosen := found[site].carriers)
    }


def _narrowest(found: dict[str, LocatedSite], env: Env) -> list[str]:
    counts = {
        name: (len(site.carriers), -len(site.estimated))
        for name, site in found.items()
        if name != "input" and 0 < len(site.carriers) < len(site.estimated)
    }
    return sorted(counts, key=counts.__getitem__)[:1] if env.reports("goal") else []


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
        patched, estimated, *_ = found[site]
        if not found[site].same_as and (top := _top(estimated if patched is None else patched)):
            maps[site] = {c: h[..., c] for c in top}
    return Activity(frames, maps)


def _study(agent: Agent, controls: Sequence[Agent], bank: Bank, seed: int) -> Study:
    subjects = Subject(agent, "agents"), *(Subject(control, "controls") for control in controls)
    untrained_key, key = (seeds.folded(seeds.as_key(seed), part) for part in range(2))
    return Study(bank.env, bank, subjects, Sizes(), key, untrained_key, given=bank)


def _profile(study: Study, sites: Sequence[str], when: When, edits: dict[str, Any]) -> list[Signal]:
    subjects, found = list(study.subjects), []
    if (agent := subjects[0].agent).can_renew:
        subjects.append(Subject(agent.reinitialized(study.untrained_seed), "untrained"))
    if (proxy := main_edit(study.env, "proxy")) and proxy.name not in edits:
        edits = edits | {proxy.name: proxy.name}

    def pairs(agent: Agent) -> tuple[PyTree, dict[str, PyTree]]:
        def drawn() -> tuple[PyTree, dict[str, PyTree]]:
            each = {name: study.bank.pairs(agent, edit, when) for name, edit in edits.items()}
            return next(iter(each.values()))[0], {name: x[1] for name, x in each.items()}

        return drawn() if agent.has_memory else study.cached("frames", drawn)

    for subject in progress_display.each("Following the edit", subjects):
        own = [site for site in subject.agent.sites if site in sites]
        # All take the proxy edit too, so that networks of one shape share a program.
        both = signals.follow(study, subject, own, *pairs(subject.agent))
        found += both if subject is subjects[0] else both[:1]
    return found
