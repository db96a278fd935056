"""What can be checked without a Docker engine."""

import fnmatch
import json
import re
import subprocess

import pytest
import yaml

from tests.deploy.programs import DEPLOY, REQUIRED, compose_config, program

BY_ROUTE = 'requests_total{{route="{}", status="{}"}}'.format
BY_BOUND = 'time_to_first_token_seconds_bucket{{le="{}"}}'.format
# One value a minute. A health check's 503 is no failed request.
HEALTHY = {
    'up{job="affectscope", instance="a"}': "1x40",
    'up{job="affectscope", instance="b"}': "1x40",
    'alerts_open{risk="grovelling", kind="step"}': "0x40",
    "drift_check_failures_total": "0x40",
    "webhook_pending": "1 1 0x38",
    BY_ROUTE("/score", 200): "0+100x40",
    BY_ROUTE("/score", 503): "0+1x40",
    BY_ROUTE("/health/ready", 503): "0+30x40",
    BY_BOUND(5): "0+99x40",
    BY_BOUND(10): "0+100x40",
    BY_BOUND("+Inf"): "0+100x40",
    "exchanges_lost_total": "3x40",
    "exchanges_unstored_total": "0x40",
    "exchanges_waiting": "3 3 0x38",
}
A, B, DRIFT, *_ = HEALTHY
TROUBLES = [
    ({}, []),
    ({A: "0x40"}, ["ReplicaDown"]),
    ({A: "0x40", B: "0x40"}, ["ReplicaDown", "ServiceDown"]),
    ({DRIFT: "1x40"}, ["ToneDrifted"]),
    ({"drift_check_failures_total": "0x20 1x19"}, ["DriftChecksFail"]),
    ({"webhook_pending": "1x40"}, ["WebhookUndelivered"]),
    ({BY_ROUTE("/score", 503): "0+10x40"}, ["RequestsFail"]),
    ({BY_BOUND(5): "0+80x40"}, ["FirstTokenSlow"]),
    ({"exchanges_waiting": "5x40"}, ["ExchangesWaiting"]),
    ({"exchanges_lost_total": "0+1x40"}, ["ExchangesNotRecorded"]),
    ({"exchanges_unstored_total": "0+1x40"}, ["ExchangesNotRecorded"]),
]


@pytest.fixture(scope="module")
def services():
    result = compose_config(REQUIRED, "compose.cuda.yaml")
    assert result.returncode == 0, result.stderr
    return yaml.safe_load(result.stdout)["services"]


@pytest.mark.parametrize("name", REQUIRED)
def test_the_example_gives_no_secret_a_default(name):
    result = compose_config({key: value for key, value in REQUIRED.items() if key != name})
    assert result.returncode != 0
    assert name in result.stderr
    assert "set it in .env" in result.stderr


def test_only_caddy_is_open_to_other_machines(services):
    ports = {name: service.get("ports", []) for name, service in services.items()}
    opened = {name for name in ports if any("127.0.0.1" not in str(p) for p in ports[name])}
    assert opened == {"caddy"}


def test_the_cuda_file_gives_each_replica_the_image_and_a_gpu(services):
    replicas = [service for name, service in services.items() if name.startswith("replica")]
    assert [replica["build"]["args"]["FLAVOUR"] for replica in replicas] == ["cuda", "cuda"]
    assert all(replica["deploy"]["resources"]["reservations"]["devices"] for replica in replicas)


def test_what_is_mounted_or_copied_is_there():
    mounted = re.findall(r"- \./([^:]+):", (DEPLOY / "compose.yaml").read_text())
    assert mounted
    assert all((DEPLOY / path).exists() for path in mounted)
    copied = " ".join(re.findall(r"^COPY (.+) \S+$", (DEPLOY / "Dockerfile").read_text(), re.M))
    admitted = fnmatch.filter((DEPLOY.parent / ".dockerignore").read_text().splitlines(), "!*")
    assert {f"!{path}" for path in copied.split()} == set(admitted)
    assert all((DEPLOY.parent / path).exists() for path in copied.split())


def test_the_dashboard_uses_the_source_that_is_provisioned():
    sources = (DEPLOY / "grafana/provisioning/datasources/prometheus.yml").read_text()
    panels = json.loads((DEPLOY / "grafana/dashboards/affectscope.json").read_text())["panels"]
    [source] = yaml.safe_load(sources)["datasources"]
    assert {panel["datasource"]["uid"] for panel in panels} == {source["uid"]}


def test_each_rule_fires_on_its_own_trouble_alone(tmp_path):
    def case(changes, expected):
        series = [
            {"series": name if name.startswith("up") else f"affectscope_{name}", "values": values}
            for name, values in (HEALTHY | changes).items()
        ]
        check = {
            "expr": 'group by (alertname) (ALERTS{alertstate="firing"})',
            "eval_time": "40m",
            "exp_samples": [{"labels": f'{{alertname="{n}"}}', "value": 1} for n in expected],
        }
        return {"interval": "1m", "input_series": series, "promql_expr_test": [check]}

    rules = DEPLOY / "prometheus/alerts.yml"
    [group] = yaml.safe_load(rules.read_text())["groups"]
    assert {rule["alert"] for rule in group["rules"]} == {n for _, ns in TROUBLES for n in ns}
    file = tmp_path / "cases.yml"
    file.write_text(yaml.dump({"rule_files": [str(rules)], "tests": [case(*t) for t in TROUBLES]}))
    result = subprocess.run([program("promtool"), "test", "rules", file], capture_output=True)
    assert result.returncode == 0, result.stdout + result.stderr
