"""The one policy file, in TOML. What it leaves out stays as in the default."""

import os

from affectscope.policy.reranking import RerankingPolicy
from affectscope.policy.steering import SteeringPolicy
from affectscope.settings import Section, read_toml, validated

FORMAT_VERSION = 1


class Policy(Section):
    version: int = FORMAT_VERSION
    steering: SteeringPolicy = SteeringPolicy()
    reranking: RerankingPolicy = RerankingPolicy()


PolicySource = str | os.PathLike[str] | Policy | None


def load_policy(source: PolicySource = None) -> Policy:
    if source is None or isinstance(source, Policy):
        return source or Policy()
    return validated(Policy, read_toml(source, FORMAT_VERSION), source)
