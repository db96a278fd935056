import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from affectscope.core.prose import language
from affectscope.core.prose.language import is_english
from benchmarks.language import DEVELOPMENT, sorted_out
from recipes import corpora


@pytest.mark.parametrize(
    "text",
    [
        "Service horrible, je suis furieux !",
        "SERVICE HORRIBLE, JE SUIS FURIEUX",
        "Pesimo servicio",
        "Danke",
        "To jakiś żart",
        "Mzigo wangu haujafika mpaka leo, naomba mnirudishie pesa zangu haraka",
        "Mujhe refund chahiye, service bahut kharab hai",
        "Нет",
    ],
)
def test_these_are_foreign(text):
    assert not is_english(text)


@pytest.mark.parametrize(
    "text",
    [
        "kubectl apply fails: etcd quorum lost, kubelet crashlooping",
        "nginx istio kubelet etcd grpc protobuf webpack eslint tsconfig monorepo",
        "Thanks, Søren!",
        "Los Angeles to Las Vegas",
        "wtf bruh",
        "Die",
        "Horrible service",
        "The waiter said “je ne sais pas” and left",
        "ツ 42 x",
    ],
)
def test_these_are_english(text):
    assert is_english(text)


def test_few_short_messages_are_mistaken_either_way():
    english, foreign, bare = sorted_out(corpora.tsv(DEVELOPMENT))
    assert sum(map(is_english, english)) >= 0.95 * len(english)
    assert sum(map(is_english, foreign + bare)) <= 0.05 * len(foreign + bare)


@given(st.text())
def test_any_text_gets_an_answer_which_spaces_round_it_do_not_change(text):
    assert is_english(text) == is_english(f"  {text}\n")


def test_plain_english_loads_no_frequency_list():
    code = (
        "import sys; from affectscope.core.prose.language import is_english; "
        "assert is_english('Where is my order? It’s late, and you said Tuesday.'); "
        "assert 'msgpack' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(("word", "code"), [("house", "en"), ("maison", "fr"), ("terima", "id")])
def test_frequencies_are_read_as_wordfreq_reads_them(word, code):
    from wordfreq import zipf_frequency

    ours = dict(zip(language._LANGUAGES, language._frequencies(word), strict=True))
    assert ours[code] == zipf_frequency(word, code, "small") > 4
