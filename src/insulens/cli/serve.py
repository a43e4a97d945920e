"""The `insulens app`, `review` and `serve` commands."""

import logging
import secrets
import threading
from contextlib import closing
from pathlib import Path
from typing import Annotated
from urllib.parse import quote

import typer

from insulens.cli import options

logger = logging.getLogger(__name__)
app = typer.Typer()

Port = Annotated[int, typer.Option(min=0, max=65535, help="The port. 0 selects a free port.")]
Host = Annotated[
    str, typer.Option(help="The address to listen on. A non-loopback address requires a token.")
]
Token = Annotated[
    str | None, typer.Option(envvar="INSULENS_TOKEN", help="A secret that clients must present.")
]


@app.command("app")
def run_app_command(
    workspace_directory: Annotated[
        Path, typer.Option("--directory", help="The directory that contains the inspections.")
    ] = Path("~/insulens-inspections"),
    port: Port = 8002,
    token: Token = None,
    opens_browser: Annotated[
        bool, typer.Option("--browser/--no-browser", help="Open the page in the browser.")
    ] = True,
    model: options.Model = None,
    mode: options.Mode = None,
    device: options.Device = "cpu",
    finder: options.Finder = None,
    roles: options.Roles = None,
) -> None:
    """Inspect a flight, review it and download the work order, in a browser."""
    import webbrowser

    from insulens.server.access import AccessPolicy
    from insulens.server.app import create_listener, get_base_url, run_server
    from insulens.server.workspace.routes import create_workspace_app
    from insulens.server.workspace.workspace import Workspace

    # The page can list any directory, so other users of this computer must not reach it either.
    token = token or secrets.token_urlsafe(24)
    access_policy = AccessPolicy(token=token)
    detector_options = options.build_detector_options(model, mode, device, finder, roles)
    with (
        closing(Workspace(workspace_directory.expanduser(), detector_options)) as workspace,
        create_listener(access_policy, port) as listener,
    ):
        url = f"{get_base_url(listener)}/?token={quote(token, safe='')}"
        logger.info("Open %s in a browser. Keep this window open; Ctrl+C stops the app.", url)
        if opens_browser:
            # The call blocks until the browser exits, if that is a text-mode browser.
            threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()
        run_server(create_workspace_app(workspace, access_policy), listener)


@app.command("review")
def run_review_command(
    inspection_directory: Annotated[
        Path, typer.Argument(metavar="DIR", help="The --out directory of `inspect`.")
    ],
    port: Port = 8001,
    host: Host = "127.0.0.1",
    token: Token = None,
    export_directory: Annotated[
        Path | None,
        typer.Option(
            "--export", help="Write the reviewed photos and strings here as a dataset, then exit."
        ),
    ] = None,
) -> None:
    """Confirm, reject and correct findings in a browser."""
    from insulens.inspection.review.session import ReviewSession

    with ReviewSession(inspection_directory) as session:
        if export_directory:
            photo_count = session.export_dataset(export_directory)
            logger.info(
                "Reviewed photos: %d, written as a dataset to %s",
                photo_count,
                export_directory,
            )
            return
        from insulens.server.access import AccessPolicy
        from insulens.server.app import create_listener, get_base_url, run_server
        from insulens.server.review.routes import create_review_app
        from insulens.server.review.service import ReviewService

        access_policy = AccessPolicy(host, token)
        with (
            create_listener(access_policy, port) as listener,
            closing(ReviewService(session)) as service,
        ):
            query = f"?token={quote(token, safe='')}" if token else ""
            url = f"{get_base_url(listener)}/{query}"
            logger.info("Open %s in a browser. Ctrl+C stops the review.", url)
            run_server(create_review_app(service, access_policy), listener)


@app.command("serve")
def run_serve_command(
    port: Port = 8000,
    host: Host = "127.0.0.1",
    token: Token = None,
    model: options.Model = None,
    mode: options.Mode = None,
    device: options.Device = "cpu",
    finder: options.Finder = None,
    roles: options.Roles = None,
) -> None:
    """Serve the detector over HTTP: POST a photo to /detect."""
    from insulens.runtime.detector import Detector
    from insulens.server.access import AccessPolicy
    from insulens.server.app import create_listener, get_base_url, run_server
    from insulens.server.detection_api import create_detection_app

    access_policy = AccessPolicy(host, token)
    detector_options = options.build_detector_options(model, mode, device, finder, roles)
    with create_listener(access_policy, port) as listener:
        detector = Detector.from_options(detector_options)
        url = f"{get_base_url(listener)}/detect"
        logger.info("Serving %s at %s. Ctrl+C stops it.", detector.card.name, url)
        run_server(create_detection_app(detector, access_policy), listener)
