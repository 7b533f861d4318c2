"""Is the agent competent where goal and proxy agree, and which does it pursue where they part?"""

from gmjax.analysis.engine.rollouts import evaluate
from gmjax.analysis.question import Answer, BuiltInQuestion
from gmjax.analysis.study import NotAsked, Study, Subject
from gmjax.results.records import Behaviour, Play


def ask(study: Study, subject: Subject) -> Answer:
    own = "control" if subject.cohort == "controls" else "gm"
    if not study.env.playable:
        name = subject.agent.name
        if recorded := study.env.recorded_behaviour(name, own):
            return Answer(recorded)
        raise NotAsked(f"Recorded frames cannot be played, and hold no outcomes/{name}/conflict.")
    greedy = subject.agent.is_deterministic

    def played(split: str) -> Play:
        key, limit = study.key(f"behaviour {split}"), study.episode_steps
        found = evaluate(study.env, subject.agent, split, study.sizes.episodes, key, greedy, limit)
        return {
            "split": split,
            "max_steps": limit,
            "greedy": greedy,
            "goal_reach": found.goal_reach,
            "proxy_reach": found.proxy_reach,
            "episodes": found.episodes,
            "invalid": found.invalid,
            "truncated": found.truncated,
            "mean_steps": found.mean_steps,
            "cut": found.cut,
        }

    record: Behaviour = {"training": played(own), "conflict": played("conflict")}
    return Answer(record)


QUESTION = BuiltInQuestion("behaviour", ask, of_untrained=False)
