import hashlib
import hmac
import json
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import httpx
import pytest

from affectscope.drift.check import check_drift
from affectscope.drift.webhook import Webhook, deliver_due
from affectscope.server.keys import add_key
from affectscope.server.monitor import Schedule
from affectscope.store import Filter, Store
from affectscope.store.alerts import LEASE, Alerts, Deliveries
from tests.loopback import QuietHandler, serving
from tests.server.conftest import Servers
from tests.store.logs import GROVEL, Stub, everything_in
from tests.store.traffic import days, grovelling, moment

only_sqlite = pytest.mark.parametrize("db", ["sqlite"], indirect=True)
BODY = {"fingerprint": "f", "key": "k", "tenant": "acme", "risk": "pressure", "kind": "step"}


@pytest.fixture
def receiver():
    """A webhook on loopback. It answers with its `statuses` in turn, and then with 200."""
    got = SimpleNamespace(statuses=[], calls=[], headers={})

    class Handler(QuietHandler):
        def do_POST(self):
            body = self.read_body()
            status = got.statuses.pop(0) if got.statuses else 200
            call = {"headers": self.headers, "body": body, "json": json.loads(body)}
            got.calls.append(SimpleNamespace(status=status, **call))
            self.send_head(status, got.headers)

    with serving(Handler) as server:
        got.url = f"{server.url}/hunter2"
        yield got


@pytest.fixture
def alerts(store):
    return Alerts(store.database, notify=True)


def record(store, alerts):
    check = check_drift(store)
    alerts.record(check.alerts, check.now, check.recovered)


def eventually(look):
    deadline = time.monotonic() + 60
    while not (found := look()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return found


def test_an_alert_resolves_only_after_a_day_unreported(alerts):
    def states(bodies, hour):
        alerts.record(bodies, moment(0, hour), {"k"})
        return [alert.state for alert in alerts.listed()]

    assert states([BODY], 0) == states([], 23) == states([BODY], 30) == ["open"]
    (alert,) = alerts.listed()
    assert alerts.acknowledge(alert.id, "Bo", "birch") is None
    assert alerts.acknowledge(alert.id, "Ann", "acme").state == "acknowledged"
    assert alerts.acknowledge(alert.id, "Bo").acknowledged_by == "Ann"
    assert states([BODY], 1) == states([], 53) == ["acknowledged"]  # the first is a slow replica's
    assert states([], 54) == states([BODY], 31) == ["resolved"]
    assert states([BODY], 55) == ["open", "resolved"]


def test_replicas_open_an_alert_once_and_claim_its_message_once(db, store, alerts):
    def replica(_):
        with Store(db) as own:
            Alerts(own.database, notify=True).record([BODY], moment(0))
            now = datetime.now(UTC)
            return Deliveries(own.database).claim(now, due_by=now)

    with ThreadPoolExecutor(6) as pool:
        claims = list(filter(None, pool.map(replica, range(6))))
    assert (len(alerts.listed()), len(claims)) == (1, 1)
    later = datetime.now(UTC) + LEASE  # its sender has died
    assert Deliveries(store.database).claim(later, due_by=later).id == claims[0].id


def test_messages_are_signed_retried_in_order_and_kept(fill, store, alerts, receiver):
    fill(grovelling())
    record(store, alerts)
    alerts.acknowledge(1, "Ann")
    alerts.record([], moment(20), [alert.key for alert in alerts.listed()])
    began, webhook = datetime.now(UTC), Webhook(receiver.url, secret="s3cret")

    def send(second):
        return list(deliver_due(store, webhook, lambda: began + timedelta(seconds=second)))

    receiver.statuses = [500, 302, 429]
    assert [send(second) for second in (0, 1, 2, 5)] == [["status 500"], [], ["status 302"], []]
    receiver.headers = {"Retry-After": "60"}
    assert (send(6), send(65)) == (["status 429"], [])
    assert (send(66), send(9999)) == ([None] * 3, [])
    events = [call.json["event"] for call in receiver.calls]
    assert events == ["opened"] * 4 + ["acknowledged", "resolved"]
    for call in receiver.calls:
        signed = call.headers["Affectscope-Timestamp"].encode() + b"." + call.body
        digest = hmac.new(b"s3cret", signed, hashlib.sha256).hexdigest()
        assert call.headers["Affectscope-Signature"] == f"sha256={digest}"
    assert receiver.calls[0].json["alert"]["examples"][0]["text"] == GROVEL


def test_deleted_words_are_not_sent_and_pruning_spares_what_is_owed(fill, store, alerts, receiver):
    fill(grovelling())
    record(store, alerts)
    alerts.record([], moment(20), [alert.key for alert in alerts.listed()])
    store.prune(moment(30))
    assert not any(words in str(everything_in(store)) for words in ("useless", "humble"))
    assert list(deliver_due(store, Webhook(receiver.url))) == [None, None]
    assert receiver.calls[0].json["alert"]["examples"] == []
    store.prune(moment(30))
    assert (alerts.listed(), store.info(Filter())) == ([], [])


@only_sqlite
def test_users_text_stays_text_in_slack(fill, store, alerts, receiver):
    fill(grovelling("<!channel>", f"{GROVEL} <@U123> & <https://example.com|*here*>"))
    record(store, alerts)
    assert list(deliver_due(store, Webhook(receiver.url, "slack"))) == [None]
    (call,) = receiver.calls
    assert b"<" not in call.body
    assert b"&lt;@U123&gt; &amp; " in call.body
    assert "&lt;!channel&gt;" in call.json["text"]
    assert {block["text"]["type"] for block in call.json["blocks"]} == {"plain_text"}


def test_a_new_log_brings_a_check_soon_and_a_stream_of_them_ever_fewer():
    schedule, checks = Schedule(3600), []
    for second in range(9000):
        logs = min(max(second - 99, 0), 1000) + (second >= 2000)
        if schedule.is_due(logs, second):
            schedule.done(logs, second)
            checks.append(second)
    assert checks[:5] == [0, 100, 102, 106, 114]
    assert checks[-4:] == [910, 1210, 2000, 5600]


def test_two_servers_from_drift_to_resolution(db, fill, receiver, tmp_path_factory, tmp_path):
    fill(grovelling() + days([9], "new", size=1))
    file = tmp_path / "keys.json"
    keys = {tenant: add_key(file, tenant) for tenant in (None, "acme", "new")}
    servers, receiver.statuses = Servers(tmp_path_factory, tmp_path), [503]
    flags = "--db", db, "--reader", "rules", "--keys", file, "--drift-every", 0.3
    env = {"AFFECTSCOPE_WEBHOOK_URL": receiver.url, "AFFECTSCOPE_WEBHOOK_SECRET": "s3cret"}

    def ask(tenant, path="/api/v1/alerts", body=None, replica=0):
        headers = {"Authorization": f"Bearer {keys[tenant]}"}
        method = "GET" if body is None else "POST"
        return httpx.request(method, urls[replica] + path, json=body, headers=headers, timeout=30)

    def delivered():
        return [call.json["event"] for call in receiver.calls if call.status == 200]

    try:
        urls = [servers(*flags, env=env | {"REPLICA": name}) for name in "ab"]
        eventually(lambda: all(ask(None, replica=n).json()["now"] for n in (0, 1)))
        (alert,) = ask("acme").json()["alerts"]
        assert (alert["state"], alert["examples"][0]["text"]) == ("open", GROVEL)
        assert ask("acme").json()["thin"] == ask("new").json()["alerts"] == []
        of_tenant, of_model = ask(None).json()["thin"]
        assert (ask("new").json()["thin"], "model m2" in of_model) == ([of_tenant], True)
        assert ask("new", "/api/v1/alerts?tenant=acme").status_code == 403
        gauge = 'affectscope_alerts_open{kind="step",risk="over_apology"} '
        eventually(lambda: gauge + "1.0" in ask(None, "/metrics").text)

        path = f"/api/v1/alerts/{alert['id']}/acknowledge"
        assert ask("new", path, {"who": "Bo"}).status_code == 404
        assert ask(None, f"/api/v1/alerts/{10**30}/acknowledge", {"who": "Bo"}).status_code == 404
        assert ask("acme", path, {"who": " "}).status_code == 422
        assert ask("acme", path, {"who": "Ann"}, replica=1).json()["state"] == "acknowledged"
        eventually(lambda: gauge + "0.0" in ask(None, "/metrics").text)

        fill(days(range(10, 14)))
        eventually(lambda: "resolved" in delivered())
        assert [alert["state"] for alert in ask(None).json()["alerts"]] == ["resolved"]
    finally:
        servers.close()
    assert delivered() == ["opened", "acknowledged", "resolved"]
    logs = "".join(log.read_text() for log in servers.logs.values())
    assert ("status 503" in logs, "hunter2" in logs) == (True, False)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--drift-every", "5"], "Add --db"),
        (["--db", "a.db", "--drift-every", "nan"], "--drift-every takes"),
        (["--db", "a.db", "--webhook", "hunter2"], "takes a URL"),
        (["--db", "a.db", "--webhook", "hunter2", "--webhook-format", "xml"], "json or slack"),
    ],
)
def test_mistakes_in_the_servers_flags(run, flags, cause):
    error = run("serve", *flags).error
    assert (cause in error, "hunter2" in error) == (True, False)


@only_sqlite
def test_an_alert_resolves_only_when_its_own_series_recovers(fill, store, alerts):
    def state_after(rows, reader):
        fill(rows, reader)
        check = check_drift(store, reader=reader)
        alerts.record(check.alerts, check.now, check.recovered)
        (ours,) = [one for one in alerts.listed("a") if one.key.startswith("change=over_")]
        return ours.state, ours.key in [body["key"] for body in check.alerts]

    def traffic(numbers, tenants, reply=None):
        return [one for tenant in tenants for one in days(numbers, tenant, reply=reply)]

    old, new = Stub(), Stub("stub-2")
    began = traffic(range(8), "abcde") + traffic([8, 9], "bcde") + traffic([8, 9], "a", GROVEL)
    assert state_after(began, old) == ("open", True)
    assert state_after(traffic([10], "bcde") + traffic([10], "a", GROVEL), new) == ("open", True)
    # The blame moves to the whole service, and then the tenant's replies go unread.
    assert state_after(traffic(range(11, 25), "abcde", GROVEL), new) == ("open", False)
    unread = [one | {"messages": one["messages"][:1]} for one in traffic(range(25, 34), "a")]
    assert state_after(unread + traffic(range(25, 34), "bcde"), new) == ("open", False)
    fill(traffic(range(34, 37), "abcde"), new)
    assert "change=over_apology&tenant=a" in check_drift(store).recovered
