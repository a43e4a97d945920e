import shutil

import pyproj
import pytest

from insulens.inspection.processing import scheduler
from tests.server import factories, fakes


@pytest.fixture
def client(tmp_path):
    with fakes.serve_workspace(tmp_path / "workspace") as url, fakes.create_client(url) as client:
        yield client


def start_inspection(client, card, name="A", **fields):
    run = {"cards": [str(card)], **{key: str(value) for key, value in fields.items()}}
    return client.post("/api/inspections", json={"name": name, "run": run})


def wait_for_run(client, name="A"):
    def get_final_overview():
        overview = client.get(f"/api/inspections/{name}").json()
        return (overview["run"] is None or overview["run"]["state"] == "failed") and overview

    return fakes.wait_until(get_final_overview)


def test_stopped_run_resumes_after_restart_with_decisions_made_during_it(
    tmp_path, register_path, monkeypatch
):
    monkeypatch.setattr(scheduler, "_COMMIT_INTERVAL_SECONDS", 0)
    defects = {1: ["breakage"], 2: ["flashover"], **{number: [] for number in range(3, 5)}}
    card, backend = factories.write_card(tmp_path / "card", defects), fakes.GatedBackend()
    with fakes.serve_workspace(tmp_path / "w", backend) as url, fakes.create_client(url) as client:
        start_inspection(client, card, register=register_path)
        backend.blocked_event.wait(30)

        def get_findings():
            result = client.get("/inspections/A/api/result").json()
            return result["collections"]["findings"]["changed"]

        action = {"finding": fakes.wait_until(get_findings)[0]["id"], "verdict": "confirmed"}
        response = client.post(
            "/inspections/A/api/actions", json={"type": "update_finding"} | action
        )
        assert response.status_code == 200
        assert client.get("/api/inspections/A").json()["run"]["total"] == 12
        assert "wait" in client.get("/inspections/A/downloads/findings.csv").json()["error"]
        client.post("/api/inspections/A/stop")
        backend.release_event.set()
        assert wait_for_run(client)["summary"]["pending_count"] > 0
    with fakes.serve_workspace(tmp_path / "w") as url, fakes.create_client(url) as client:
        [status] = client.get("/api/inspections").json()["inspections"]
        assert status["summary"]["pending_count"] > 0
        card.rename(tmp_path / "ejected")
        client.post("/api/inspections/A/resume")
        summary = wait_for_run(client)["summary"]
        assert summary["pending_count"] + summary["unreadable_count"] > 0
        (tmp_path / "ejected").rename(card)
        client.post("/api/inspections/A/resume")
        summary = wait_for_run(client)["summary"]
        assert (summary["photo_count"], summary["pending_count"]) == (12, 0)
        assert (summary["confirmed_finding_count"], summary["unreadable_count"]) == (1, 0)


def test_second_card_at_same_path_keeps_first_card_results(client, tmp_path, register_path):
    card = factories.write_card(tmp_path / "card", {1: ["breakage"]})
    start_inspection(client, card, register=register_path)
    wait_for_run(client)
    shutil.rmtree(card)
    factories.write_card(card, {2: ["flashover"]})
    for path in card.glob("DCIM/*"):
        path.rename(path.with_name(path.name.replace("DJI_02", "DJI_01")))
    client.post("/api/inspections/A/requests", json={"cards": [str(card)]})
    summary = wait_for_run(client)["summary"]
    assert summary["photo_count"] == 6
    assert summary["tower_status_counts"] == {"defect": 2, "not_photographed": 2}


def test_failed_request_can_be_retried_or_discarded(client, tmp_path):
    for name in "AB":
        start_inspection(client, tmp_path / "card", name)
        assert "does not exist" in wait_for_run(client, name)["run"]["error"]
    factories.write_card(tmp_path / "card", {1: []})
    client.post("/api/inspections/A/resume")
    assert wait_for_run(client)["summary"]["photo_count"] == 3
    assert client.post("/api/inspections/B/discard").json() == {"is_deleted": True}
    assert [item["name"] for item in client.get("/api/inspections").json()["inspections"]] == ["A"]


def test_invalid_or_used_name_is_rejected(client, tmp_path):
    (tmp_path / "workspace/Notes").mkdir()
    for name in ("", "..", "../a", "a\\b", "C:a", "nul", "COM1.txt", "a.", "a" * 81, "notes"):
        assert start_inspection(client, tmp_path, name).status_code == 400, name
    assert client.get("/api/inspections").json()["inspections"] == []


def test_existing_inspection_is_linked_once_and_served(client, inspection_directory, tmp_path):
    directory = shutil.copytree(inspection_directory, tmp_path / "line #1 100%")
    assert client.post("/api/links", json={"path": str(tmp_path)}).status_code == 400
    for _ in range(2):
        assert (
            client.post("/api/links", json={"path": str(directory)}).json()["name"]
            == directory.name
        )
    overview = client.get("/api/inspections/line%20%231%20100%25").json()
    assert overview["summary"]["open_finding_count"] == 4
    for name in ("%2E%2E", "missing"):
        assert client.get(f"/inspections/{name}/api/result").status_code == 404


def test_directory_listing_has_only_directories_and_suitable_files(client, tmp_path, register_path):
    factories.write_card(tmp_path, {1: []})
    (tmp_path / "notes.docx").touch()

    def list_directory(kind, path):
        return client.post("/api/directories", json={"kind": kind, "path": str(path)}).json()

    listing = list_directory("register", f' "{tmp_path}" ')
    assert [entry["name"] for entry in listing["directories"]] == ["DCIM", "workspace"]
    assert [entry["path"] for entry in listing["files"]] == [str(register_path)]
    listing = list_directory("card", tmp_path / "DCIM")
    assert (listing["files"], listing["media_count"]) == ([], 3)
    for name in ("missing", "\0"):
        assert "cannot be opened" in list_directory("card", tmp_path / name)["error"]


def test_preview_counts_cameras_near_towers_and_omits_distant_towers(client, tmp_path):
    card = factories.write_card(tmp_path / "card", {1: [], 2: []})
    register_path = factories.write_register(tmp_path / "register.csv", tower_count=50)
    request = {"cards": [str(card), str(tmp_path / "missing")], "register": str(register_path)}
    previews = [
        client.post("/api/preview", json=request | {"max_distance": meters}).json()
        for meters in (14, 16)
    ]
    assert [preview["near_camera_count"] for preview in previews] == [0, 6]
    assert [tower["name"] for tower in previews[0]["plan"]["towers"]] == [
        f"T-{n}" for n in range(1, 6)
    ]
    assert [check["file_count"] for check in previews[0]["cards"].values()] == [6, 0]


def test_preview_suggests_national_grid_for_register_without_crs(client, tmp_path):
    card = factories.write_card(tmp_path / "card", {1: []})
    transformer = pyproj.Transformer.from_crs("EPSG:4326", "EPSG:2056")
    easting, northing = transformer.transform(*factories.get_position(factories.TOWER_SPACING))
    (tmp_path / "r.csv").write_text(f"tower,easting,northing\nT-1,{easting},{northing}")
    request = {"cards": [str(card)], "register": str(tmp_path / "r.csv")}
    check = client.post("/api/preview", json=request).json()["register"]
    assert check["error"]
    assert check["crs_suggestions"][0] == {"crs": "EPSG:2056", "name": "CH1903+ / LV95"}
