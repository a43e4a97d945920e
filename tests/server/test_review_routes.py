import io
import re
import zipfile

import numpy as np
import pytest

from insulens.media.photos import read_photo
from insulens.server.access import AccessPolicy
from insulens.server.review.debounced_writer import DebouncedWriter
from tests.server import fakes


@pytest.fixture
def client(url):
    with fakes.create_client(url) as client:
        yield client


def build_confirm_action(session):
    return {
        "type": "update_finding",
        "finding": next(iter(session.result.findings)),
        "verdict": "confirmed",
    }


def test_photo_route_returns_upright_jpeg_for_all_formats(client, session):
    for photo in session.result.photos.values():
        response = client.get("/api/photo", params={"id": photo.id})
        if photo.error:
            assert (response.status_code, "empty" in response.json()["error"]) == (404, True)
            continue
        assert response.content.startswith(b"\xff\xd8")
        actual, expected = read_photo(response.content).pixels, session.read_frame(photo.id).pixels
        assert np.abs(actual.astype(int) - expected).mean() < 4


def test_routes_serve_only_inspection_files(client, session):
    (private := session.output_directory.parent / "private.jpg").write_text("private")
    (session.output_directory / "crops/link.jpg").symlink_to(private)
    (session.output_directory / "notes.txt").write_text("private")
    crop_path = next(
        path for path in (session.output_directory / "crops").iterdir() if not path.is_symlink()
    )
    assert client.get(f"/crops/{crop_path.name}").content == crop_path.read_bytes()
    stored = [path.name for path in session.output_directory.glob("*.sqlite*")]
    assert stored
    for path in (
        *("/notes.txt", "/crops/link.jpg", "/crops/..%2F..%2Fprivate.jpg", "/crops/%00.jpg"),
        *(f"/api/photo?id={private}", "/api/crop?photo=none", f"/crops/{'a' * 300}.jpg"),
        *stored,
        *(f"/downloads/{name}" for name in [*stored, "notes.txt"]),
        *("/api/previous-crop?name=link.jpg", "/static/..%2Ffiles.py"),
    ):
        assert client.get(path).status_code == 404, path


@pytest.mark.parametrize(
    "headers",
    [
        {"host": "elsewhere.example"},
        {"origin": "http://elsewhere.example"},
        {"origin": "http://127.0.0.1:1"},
        {"origin": "null"},
    ],
)
def test_routes_reject_foreign_host_and_origin(client, session, headers):
    assert client.get("/api/result", headers=headers).status_code == 403
    assert (
        client.post("/api/actions", json=build_confirm_action(session), headers=headers).status_code
        == 403
    )
    assert {finding.verdict for finding in session.result.findings.values()} == {"open"}


def test_invalid_action_returns_cause(client, session):
    for change, cause in (
        ({"finding": "F-NONE"}, "no finding"),
        ({"severity": "dire"}, "not a severity"),
        ({"type": "delete"}, "invalid request body"),
    ):
        response = client.post("/api/actions", json=build_confirm_action(session) | change)
        assert (response.status_code, cause in response.json()["error"]) == (400, True)


def test_outputs_are_written_on_request_and_on_shutdown(session):
    with (
        fakes.serve_review(session) as url,
        fakes.create_client(url) as client,
    ):
        client.post("/api/actions", json=build_confirm_action(session) | {"comment": "first note"})
        assert "first note" in client.get("/report.html").text
        client.post("/api/actions", json=build_confirm_action(session) | {"comment": "last note"})
    assert "last note" in (session.output_directory / "findings.csv").read_text("utf-8")


def test_query_token_sets_session_cookie(session):
    policy = AccessPolicy("0.0.0.0", "s3cret")
    with fakes.serve_review(session, policy) as url, fakes.create_client(url) as client:
        for path in ("/", "/?token=wrong", "/api/result", "/report.html"):
            assert client.get(path).status_code == 401
        assert client.get("/?token=s3cret", follow_redirects=True).url == f"{url}/"
        assert len(client.get("/api/result").json()["collections"]["findings"]["changed"]) == 4


def test_writer_retries_after_error():
    errors = [None, OSError("the disk is full")]

    def write_outputs():
        if error := errors.pop():
            raise error

    writer = DebouncedWriter(write_outputs, delay_seconds=60)
    writer.schedule_write()
    with pytest.raises(OSError, match="the disk is full"):
        writer.close()
    writer.flush()
    writer.flush()
    assert errors == []


def test_incremental_updates_equal_complete_result_after_random_actions(client, session):
    rng, revision = np.random.default_rng(0), ""
    actual = {name: {} for name in ("towers", "findings", "photos", "changes")}

    def apply_update(collections, since):
        update = client.get("/api/result", params={"since": since}).json()
        assert update["is_complete"] == (since == "")
        for name, items in collections.items():
            for key in update["collections"][name]["removed_ids"]:
                items.pop(key, None)
            changed = update["collections"][name]["changed"]
            items.update({item.get("id") or item["name"]: item for item in changed})
        return update["revision"]

    for _ in range(25):
        finding, other = rng.choice(list(session.result.findings), 2).tolist()
        photo = session.result.findings[finding].occurrences[0].photo_id
        actions = [
            {"type": "update_finding", "finding": finding, "verdict": "rejected"},
            {"type": "merge", "finding": finding, "other": other},
            {"type": "split", "finding": finding, "photo": photo},
            {"type": "draw", "photo": photo, "box": [1, 1, 30, 30], "label": "breakage"},
            {"type": "mark_photos", "photos": [photo], "mark": "retake"},
            {"type": "undo"},
        ]
        assert client.post("/api/actions", json=rng.choice(actions)).status_code in (200, 400)
        expected = {name: {} for name in actual}
        apply_update(expected, "")
        if rng.random() < 0.6:
            revision = apply_update(actual, revision)
            assert actual == expected


def test_thumbnail_shows_requested_region(client, session):
    photo = next(photo for photo in session.result.photos.values() if photo.path == "2.jpg")
    response = client.get("/api/thumbnail", params={"photo": photo.id, "box": fakes.BREAKAGE_BOX})
    pixels = read_photo(response.content).pixels
    assert pixels.shape == (48, 48, 3)
    assert np.median(pixels, axis=(0, 1)) == pytest.approx(fakes.COLORS["breakage"], abs=10)
    for box in ([700, 0, 800, 10], [0, 0, "nan", 10], [1, 2, 3]):
        assert (
            client.get("/api/thumbnail", params={"photo": photo.id, "box": box}).status_code == 400
        )


def test_all_listed_downloads_exist_and_report_archive_has_its_images(client):
    downloads = client.get("/api/result").json()["metadata"]["downloads"]
    responses = {item["name"]: client.get(f"/downloads/{item['name']}") for item in downloads}
    assert {response.status_code for response in responses.values()} == {200}
    with zipfile.ZipFile(io.BytesIO(responses["report.zip"].content)) as archive:
        image_names = re.findall(r'"(crops/[^"]+)"', archive.read("report.html").decode())
        assert image_names
        assert set(image_names) <= set(archive.namelist())
