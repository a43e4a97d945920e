import re
import signal
import subprocess
import sys

import pytest

from insulens.cli.serve import run_app_command, run_review_command, run_serve_command
from insulens.data.io.loader import load_dataset
from insulens.system.errors import InsulensError
from tests.server import fakes


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_review_command_listens_on_loopback_and_writes_report_on_exit(session, stop):
    command = [sys.executable, "-m", "insulens", "review", session.output_directory, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            with fakes.create_client(
                re.search(r"http://127\.0\.0\.1:\d+", server.stderr.readline())[0]
            ) as client:
                finding = client.get("/api/result").json()["collections"]["findings"]["changed"][0][
                    "id"
                ]
                action = {"type": "update_finding", "finding": finding, "comment": "send a crew"}
                assert client.post("/api/actions", json=action).status_code == 200
        finally:
            server.send_signal(stop)
        assert server.stderr.read() == ""
    assert "send a crew" in (session.output_directory / "report.html").read_text("utf-8")


def test_commands_require_token_for_network_host(session):
    with pytest.raises(InsulensError, match="INSULENS_TOKEN"):
        run_serve_command(host="0.0.0.0")
    with pytest.raises(InsulensError, match="INSULENS_TOKEN"):
        run_review_command(session.output_directory, host="0.0.0.0")


def test_export_option_writes_dataset_without_serving(session, tmp_path):
    session.mark_reviewed(next(p.id for p in session.result.photos.values() if p.path == "3.tif"))
    run_review_command(session.output_directory, export_directory=tmp_path / "data")
    [(_, sample)] = load_dataset(tmp_path / "data").iter_samples()
    assert sample.labels.tolist() == ["insulator"]


def test_app_command_requires_generated_token_and_locks_its_directory(tmp_path):
    command = [sys.executable, "-m", "insulens", "app", "--no-browser", "--port", "0"]
    with subprocess.Popen(
        [*command, "--directory", tmp_path], stderr=subprocess.PIPE, text=True
    ) as server:
        try:
            url, query = re.search(
                r"(http://127.0.0.1:\d+)(\S+)", server.stderr.readline()
            ).groups()
            with fakes.create_client(url) as client:
                body = {"kind": "card", "path": str(tmp_path)}
                assert client.post("/api/directories", json=body).status_code == 401
                assert client.get(query, follow_redirects=True).status_code == 200
                assert client.post("/api/directories", json=body).status_code == 200
            with pytest.raises(InsulensError, match="already running"):
                run_app_command(tmp_path, port=0, opens_browser=False)
        finally:
            server.send_signal(signal.SIGINT)
        assert (server.stderr.read(), server.wait()) == ("", 0)
