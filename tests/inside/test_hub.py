"""The real hub client, against a stand-in hub on this machine."""

import json
import os
import subprocess
import sys

import pytest
import torch

from tests.loopback import QuietHandler, serving


@pytest.fixture
def read_through_hub(tmp_path, tiny_folders):
    saved = {"J": {2: torch.eye(16)}, "n_prompts": 1, "source_layers": [2], "d_model": 16}
    torch.save(saved, tmp_path / "lens.pt")
    lens = (tmp_path / "lens.pt").read_bytes()
    paths = ["x/other_jacobian_lens.pt", f"y/{tiny_folders[0].name.upper()}_jacobian_lens.pt"]
    listing = [{"type": "file", "path": path, "size": len(lens), "oid": "0"} for path in paths]

    class Hub(QuietHandler):
        def do_GET(self):
            status, body, headers = 404, b"", {"X-Error-Code": "RepoNotFound"}
            if "/gated/" in self.path:
                status, headers = 401, {"X-Error-Code": "GatedRepo"}
            elif "/some/pinned/" in self.path and "/v1" not in self.path:
                headers = {"X-Error-Code": "RevisionNotFound"}
            elif self.path.startswith("/api/models/some/") and "/tree" in self.path:
                status, body, headers = 200, json.dumps(listing).encode(), {}
            elif self.path.endswith(paths[1]):
                status, body, headers = 200, lens, {"ETag": '"1"', "X-Repo-Commit": "a" * 40}
            self.send_head(status, headers | {"Content-Length": len(body)})
            self.wfile.write(body if self.command == "GET" else b"")

        do_HEAD = do_GET

    with serving(Hub) as server:
        settings = {
            "HF_ENDPOINT": server.url,
            "HF_HOME": str(tmp_path / "hub"),
            "HF_HUB_CACHE": str(tmp_path / "hub"),
            "HF_HUB_OFFLINE": "0",
            "NO_PROXY": "127.0.0.1",
        }
        yield lambda *flags: subprocess.run(
            [sys.executable, "-m", "affectscope", "read", "hi", "--reader", "lens", *flags],
            env=os.environ | settings,
            capture_output=True,
            text=True,
        )


@pytest.mark.parametrize(
    ("model", "fix"), [("gated/model", "needs a login"), ("no/such-model", "Check its name")]
)
def test_a_model_that_cannot_be_had_is_one_line(read_through_hub, model, fix):
    result = read_through_hub("--model", model)
    assert (result.returncode, result.stderr.count("\n")) == (2, 1), result.stderr
    assert fix in result.stderr


def test_a_published_lens_is_found_by_the_models_name(read_through_hub, tiny_folders):
    result = read_through_hub("--model", tiny_folders[0], "--lens", "some/lenses", "--json")
    assert len(json.loads(result.stdout)["emotions"]) == 8, result.stderr


def test_a_published_lens_is_pinned_to_a_revision(read_through_hub, tiny_folders):
    pinned = read_through_hub("--model", tiny_folders[0], "--lens", "some/pinned@v1")
    assert pinned.returncode == 0, pinned.stderr
    lacking = read_through_hub("--model", tiny_folders[0], "--lens", "some/pinned@v2/a/lens.pt")
    assert "has no revision 'v2'" in lacking.stderr
