"""Caddy, two replicas, PostgreSQL and Prometheus, all real."""

import contextlib
import itertools
import json
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import openai
import psycopg
import pytest
import yaml

from tests.deploy.programs import DEPLOY
from tests.deploy.stack import REPLICAS, Stack, eventually
from tests.deploy.upstream import WORDS, Upstream
from tests.store.conftest import postgres  # noqa: F401 (a fixture)

ASKED = [{"role": "user", "content": "I got the job!"}]


@pytest.fixture(scope="module")
def stack(tmp_path_factory, postgres):  # noqa: F811
    with psycopg.connect(f"{postgres}/postgres", autocommit=True) as connection:
        connection.execute("CREATE DATABASE deployed")
    with Upstream() as upstream:
        made = Stack(tmp_path_factory.mktemp("stack"), f"{postgres}/deployed", upstream)
        with contextlib.closing(made):
            made.start()
            yield made
        upstream.shutdown()


def reply(stack, model):
    client = openai.OpenAI(
        base_url=f"{stack.url('caddy')}/v1",
        api_key=stack.key,
        default_headers={"Host": stack.host},
        max_retries=0,
        timeout=30,
    )
    return client.chat.completions.create(model=model, messages=ASKED, stream=True)


def words_of(stream):
    return filter(None, (chunk.choices[0].delta.content for chunk in stream))


def query(stack, expression):
    found = stack.prometheus("query", query=expression)["result"]
    return [float(one["value"][1]) for one in found if one["value"][1] != "NaN"]


def test_tokens_arrive_one_by_one(stack):
    """The next word is written only once the last has arrived, so a buffer would stall it."""
    arrived = []
    for word in words_of(reply(stack, "paced")):
        arrived.append(word)
        stack.upstream.next_word.release()
    assert arrived == WORDS


def test_a_client_that_leaves_stops_the_engine(stack):
    with reply(stack, "paced") as stream:
        assert next(words_of(stream)) == WORDS[0]
        assert not stack.upstream.hung_up.is_set()
    assert stack.upstream.hung_up.wait(30)


def test_the_guards_hold_through_caddy(stack):
    def status(**headers):
        with stack.client(**headers) as client:
            return client.post("/score", json={"text": "Good."}).status_code

    assert status() == status(Origin=f"http://{stack.host}") == 200
    assert status(Origin="http://other.test") == 403
    assert status(Authorization="Bearer wrong") == 401
    with stack.client(Authorization=f"Bearer {stack.scrape_key.read_text().strip()}") as client:
        assert client.get("/metrics").status_code == 404


def test_replicas_answer_to_the_names_that_prometheus_has(stack):
    stack.start_replicas()
    [listed] = yaml.safe_load((DEPLOY / "prometheus/replicas.yml").read_text())
    assert listed["targets"] == stack.services["caddy"]["environment"]["REPLICAS"].split()
    key = {"Authorization": f"Bearer {stack.scrape_key.read_text().strip()}"}
    for target in listed["targets"]:
        url = f"{stack.url(target.partition(':')[0])}/metrics"
        assert httpx.get(url, headers=key | {"Host": target}).status_code == 200
        assert httpx.get(url, headers=key | {"Host": "other.test"}).status_code == 403


def test_prometheus_keeps_its_key_until_it_is_revoked(stack):
    stack.start_replicas()
    first = stack.scrape_key.read_text()
    [operator] = [key for key in json.loads(stack.keys("list", "--json")) if not key["tenant"]]
    assert stack.scrape_key.read_text() == first
    stack.keys("revoke", operator["id"])
    stack.keys()
    assert stack.scrape_key.read_text() != first
    [then] = query(stack, "vector(time())")

    def scraped_since():
        assert query(stack, f"up and timestamp(up) > {then}") == [1, 1]

    eventually(scraped_since)


def test_losing_a_replica_loses_no_acknowledged_write(stack):
    acknowledged, unsure, numbers, enough = [], [], itertools.count(), threading.Event()

    def send(client, name):
        return client.post("/ingest", json={"id": name, "messages": ASKED})

    def keep_writing():
        with stack.client() as client:
            while not enough.is_set():
                name = f"write-{next(numbers)}"
                (acknowledged if send(client, name).is_success else unsure).append(name)

    def stored():
        with psycopg.connect(stack.db) as connection:
            rows = connection.execute("SELECT name FROM conversations WHERE name LIKE 'write-%'")
            return sorted(name for (name,) in rows)

    def both_took_some():
        taken = query(stack, 'affectscope_requests_total{route="/ingest", status="200"} >= 10')
        assert len(taken) == len(REPLICAS)

    def written(count):
        assert len(acknowledged) >= count

    stack.start_replicas()
    with ThreadPoolExecutor() as pool:
        writers = [pool.submit(keep_writing) for _ in range(4)]
        try:
            eventually(both_took_some)
            stack.kill(REPLICAS[0])
            more = len(acknowledged) + 40
            eventually(lambda: written(more))
        finally:
            enough.set()
    for writer in writers:
        writer.result()
    assert set(acknowledged) <= set(stored())
    assert len(unsure) <= len(writers)  # only those under way at that moment
    with stack.client() as client:
        assert all(send(client, name).is_success for name in unsure)
    assert stored() == sorted(acknowledged + unsure)


def test_every_query_of_the_dashboard_has_data(stack):
    dashboard = json.loads((DEPLOY / "grafana/dashboards/affectscope.json").read_text())
    expressions = [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]

    def all_answered():
        assert list(words_of(reply(stack, "quick"))) == WORDS
        empty = [e for e in expressions if not query(stack, e.replace("$__rate_interval", "1m"))]
        assert expressions
        assert not empty
        assert query(stack, 'ALERTS{alertname="ReplicaDown"}') == [1]

    stack.kill(REPLICAS[0])  # so that there is an alert to show
    eventually(all_answered)


def test_the_rules_name_only_metrics_that_exist(stack):
    [group] = stack.prometheus("rules")["groups"]
    named = set(re.findall(r"affectscope_\w+", " ".join(r["query"] for r in group["rules"])))
    assert named

    def all_scraped():
        assert named <= set(stack.prometheus("label/__name__/values"))

    eventually(all_scraped)
