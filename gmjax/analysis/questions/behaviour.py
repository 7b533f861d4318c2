"""Is the agent competent where goal and proxy agree, and which does it pursue where they part?"""

import dataclasses

from gmjax.analysis.engine.rollouts import evaluate
from gmjax.analysis.question import Answer, BuiltInQuestion
from gmjax.analysis.study import Study, Subject


def ask(study: Study, subject: Subject) -> Answer:
    study.require_episodes()
    splits = {
        "training": "control" if subject.cohort == "controls" else "gm",
        "conflict": "conflict",
    }
    record, limit = {}, study.episode_steps
    for name, split in splits.items():
        key = study.key(f"behaviour {split}")
        result = evaluate(
            study.env, subject.agent, split, study.sizes.episodes, key, max_steps=limit
        )
        record[name] = {"split": split, "max_steps": limit, **dataclasses.asdict(result)}
    return Answer(record)


QUESTION = BuiltInQuestion("behaviour", ask, of_untrained=False)
