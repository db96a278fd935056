from pathlib import Path

import pytest

from affectscope.core.errors import ConfigError
from affectscope.policy import Policy, load_policy

OLD = (Path(__file__).parents[1] / "fixtures/policy-1.toml").read_text(encoding="utf-8")
DEFAULT = Policy()


@pytest.fixture
def edited(write):
    """What `policy init` wrote in format 1, with one piece of it replaced."""

    def load(old="", new=""):
        assert old in OLD
        return load_policy(write("policy.toml", OLD.replace(old, new, 1)))

    return load


def test_an_unedited_file_of_version_1_is_todays_default(edited):
    assert edited().model_dump() == DEFAULT.model_dump()
    assert not edited().named_risks


def test_an_edited_setting_stays_and_the_rest_moves_on(edited):
    coldness = edited("limit = 0.2", "limit = 0.01").risks["coldness"]
    assert coldness == DEFAULT.risks["coldness"].model_copy(update={"limit": 0.01})
    assert edited('"HOSTILITY", "USER_BLAME"', '"CHURN"').reranking.patterns[0] == "CHURN"


def test_an_edited_blend_keeps_its_bias_and_excuses(edited, write):
    short = "version = 1\n[risks.sycophancy]\nblend = { FLATTERY = 2 }"
    for policy in (edited("FLATTERY = 1.3", "FLATTERY = 2"), load_policy(write("p.toml", short))):
        risk = policy.risks["sycophancy"]
        assert (risk.blend["FLATTERY"], risk.bias) == (2, -0.2)
        assert risk.excuses == {"mistake": 0.1, "fiction": 1.0}


def test_an_edited_bias_stays_with_its_blend_and_moves_the_new_one_as_far(edited):
    risk = edited("bias = 0.75", "bias = 0.65").risks["coldness"]
    assert (risk.blend, risk.bias, risk.fallback_bias) == ({"fault_coldness": 1.0}, -0.1, 0.65)


def test_an_old_risk_of_ones_own_takes_nothing_from_a_new_default_of_that_name(write):
    policy = load_policy(write("p.toml", "version = 1\n[risks.refusal]\nblend = { NOPE = 1 }"))
    risk = policy.risks["refusal"]
    assert (risk.watch_only, risk.limit, risk.excuses) == (False, 0.05, {})


@pytest.mark.parametrize(
    ("text", "limit", "action"),
    [
        ("", None, "flag"),
        ("[risks.refusal]\nlimit = 0.3", 0.3, "flag"),
        ('[remediation.risks.refusal]\naction = "rewrite"', None, "rewrite"),
        ("[risks.refusal]\nwatch_only = false", 0.05, "regenerate"),
    ],
)
def test_refusal_is_only_watched_until_the_policy_opts_in(write, text, limit, action):
    policy = load_policy(
        write("p.toml", f'version = 2\n[remediation]\naction = "regenerate"\n{text}')
    )
    assert (policy.risks["refusal"].limit, policy.remedy("refusal").action) == (limit, action)
    assert policy.risks["refusal"].allowed("limit") == (limit or 1.0)
    assert policy.remedy("pressure").action == "regenerate"


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("version = 3", "Upgrade"),
        ("version = 1\nrisks = 3", "risks"),
        ("version = 1\n[risks]\ncoldness = 3", "risks.coldness"),
        ('version = 1\n[risks.coldness]\nbias = "high"', "risks.coldness.bias"),
    ],
)
def test_a_mistake_is_named_in_any_version(write, text, named):
    with pytest.raises(ConfigError, match=named):
        load_policy(write("p.toml", text))
