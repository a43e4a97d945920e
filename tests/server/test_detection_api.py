import threading
from concurrent.futures import ThreadPoolExecutor, as_completed

import msgspec
import pytest

from insulens.media import photos
from insulens.runtime.detector import Detector
from insulens.runtime.streaming import InputFrame, detect_frame
from insulens.server import uploads
from insulens.server.access import AccessPolicy
from insulens.server.app import create_listener
from insulens.server.detection_api import create_detection_app
from insulens.system.errors import InsulensError
from insulens.system.parallel import get_cpu_count
from tests.media.factories import build_exif, build_gps_tags, encode_image
from tests.server import fakes

PHOTO = encode_image(
    fakes.render_scene(breakage=fakes.BREAKAGE_BOX), exif=build_exif(gps=build_gps_tags(47.1, 8.5))
)


@pytest.fixture(scope="module")
def client():
    with (
        fakes.run_app(create_detection_app(fakes.build_detector(), AccessPolicy())) as url,
        fakes.create_client(url) as client,
    ):
        yield client


def test_detect_returns_same_record_for_all_upload_encodings(client):
    expected = msgspec.json.encode(detect_frame(fakes.build_detector(), InputFrame("é.jpg", PHOTO)))
    assert b'"breakage"' in expected
    assert b'"latitude":47.1' in expected
    as_curl = {"content-type": "application/x-www-form-urlencoded"}
    for response in (
        client.post("/detect?name=é.jpg", content=PHOTO, headers=as_curl),
        client.post("/detect?name=é.jpg", content=iter([PHOTO[:99], PHOTO[99:]])),
        client.post("/detect?name=é.jpg", content=PHOTO + bytes(2**21)),
        client.post("/detect", files={"file": ("é.jpg", PHOTO)}),
        client.post("/detect", files={"image": ("é.jpg", PHOTO + bytes(2**21))}),
    ):
        assert (response.status_code, response.content) == (200, expected)


def test_min_score_filters_detections(client):
    detections = client.post("/detect?min_score=0.85", content=PHOTO).json()["detections"]
    assert [detection["label"] for detection in detections] == ["insulator"]


@pytest.mark.parametrize(
    ("request_options", "status", "reason"),
    [
        ({"content": b""}, 422, "empty"),
        ({"content": PHOTO[:9000]}, 422, "truncated"),
        ({"json": {"path": "a.jpg"}}, 422, "not a JPEG"),
        ({"content": PHOTO, "params": {"min_score": "nan"}}, 400, "min_score"),
        ({"files": {"a": ("a", PHOTO), "b": ("b", PHOTO)}}, 400, "Too many files"),
        ({"files": {"note": (None, "text")}}, 400, "no file"),
        ({"content": PHOTO, "headers": {"content-type": "multipart/form-data"}}, 400, "boundary"),
        (
            {"content": PHOTO, "headers": {"content-type": "multipart/form-data; boundary=x"}},
            400,
            "",
        ),
        ({"content": PHOTO, "headers": {"origin": "https://elsewhere.example"}}, 403, "Origin"),
    ],
)
def test_invalid_request_returns_cause(client, request_options, status, reason):
    response = client.post("/detect", **request_options)
    assert response.status_code == status
    assert reason in response.json()["error"]


def test_oversized_upload_is_rejected(client, monkeypatch):
    monkeypatch.setattr(photos, "MAX_PIXELS", 640 * 480 - 1)
    assert client.post("/detect", content=PHOTO).status_code == 413
    monkeypatch.setattr(uploads, "MAX_UPLOAD_BYTES", 1000)
    for content in (bytes(1001), iter([bytes(600)] * 2)):
        assert client.post("/detect", content=content).status_code == 413


def test_slow_upload_returns_408(client, monkeypatch):
    monkeypatch.setattr(uploads, "_READ_TIMEOUT_SECONDS", 0.02)

    def generate_slow_body():
        yield PHOTO[:99]
        threading.Event().wait(0.5)

    assert client.post("/detect", content=generate_slow_body()).status_code == 408


def test_metadata_routes_need_no_external_assets(client):
    assert client.get("/health").json() == {"status": "ok"}
    assert client.get("/model").json()["roles"]["breakage"] == "defect"
    document = client.get("/openapi.json").json()
    response = document["paths"]["/detect"]["post"]["responses"]["200"]["content"]
    name = response["application/json"]["schema"]["$ref"].rpartition("/")[2]
    assert "detections" in document["components"]["schemas"][name]["properties"]
    assert [client.get(path).status_code for path in ("/docs", "/redoc")] == [404, 404]


def test_full_queue_rejects_new_requests_and_completes_accepted_requests():
    release_event, capacity = threading.Event(), get_cpu_count() + 2

    class BlockingBackend(fakes.RectangleBackend):
        def __call__(self, canvas):
            release_event.wait(60)
            return super().__call__(canvas)

    app = create_detection_app(Detector(BlockingBackend()), AccessPolicy(), max_queue_length=2)
    with (
        fakes.run_app(app) as url,
        fakes.create_client(url) as client,
        ThreadPoolExecutor(capacity + 3) as pool,
    ):
        posts = [pool.submit(client.post, "/detect", content=PHOTO) for _ in range(capacity + 3)]
        responses = (post.result() for post in as_completed(posts))
        rejected = [next(responses) for _ in range(3)]
        health = client.get("/health")
        release_event.set()
        assert [(r.status_code, r.headers["retry-after"]) for r in rejected] == [(503, "1")] * 3
        assert [response.status_code for response in (health, *responses)] == [200] * (capacity + 1)
        assert client.post("/detect", content=PHOTO).status_code == 200


def test_token_is_required_except_for_health():
    app = create_detection_app(fakes.build_detector(), AccessPolicy("0.0.0.0", "s3cret"))
    with fakes.run_app(app) as url, fakes.create_client(url) as client:
        for path in ("/model", "/openapi.json", "/model?token=s3cret"):
            assert client.get(path).status_code == 401
        assert client.get("/health").status_code == 200
        for token, status in (("wrong", 401), ("s3cret", 200)):
            headers = {"authorization": f"Bearer {token}", "host": "insulens.example"}
            assert client.post("/detect", content=PHOTO, headers=headers).status_code == status


def test_busy_port_raises_error_with_hint():
    with (
        create_listener(AccessPolicy(), 0) as listener,
        pytest.raises(InsulensError, match="another --port"),
    ):
        create_listener(AccessPolicy(), listener.getsockname()[1])
