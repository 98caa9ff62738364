"""The review page's routes. A request names an image by its fingerprint, and never by a path."""

import re
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Annotated

from fastapi import Body, FastAPI, HTTPException, Query, Request, Response

from pyroset.deploy.server.answers import Json, new_app
from pyroset.labelling.review import pictures
from pyroset.labelling.review.desk import Desk
from pyroset.labelling.review.queues import Card

_STATIC = Path(__file__).with_name("static")
# Not `mimetypes`: on Windows it reads the registry, which often calls a script plain text.
_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
_MAX_BODY = 32 * 2**20
_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost)(:\d+)?")  # any port, since SSH may forward another
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


async def only_own_page(request: Request, answer: Callable[[Request], Awaitable[Response]]) -> Response:
    """Any site that the browser has open can send requests to loopback. Only the page's own get through."""
    response = _refusal(request) or await answer(request)
    response.headers.update(_HEADERS)
    response.headers.setdefault("Cache-Control", "no-store")
    return response


def make_app(desk: Desk) -> FastAPI:
    app, files = new_app(openapi_url=None), {x.name: x for x in _STATIC.iterdir() if x.suffix in _MEDIA_TYPES}
    app.middleware("http")(only_own_page)

    @app.get("/")
    def page() -> Response:
        return static("index.html")

    @app.get("/static/{name}")
    def static(name: str) -> Response:
        if name not in files:
            raise HTTPException(404)
        return Response(files[name].read_bytes(), media_type=_MEDIA_TYPES[files[name].suffix])

    @app.get("/status")
    def status() -> Json:
        return Json(desk.status())

    @app.get("/queues")
    def queues() -> Json:
        queues = desk.current.queues
        return Json(queues.ranking._asdict() | {"suspects": queues.suspects, "learnt": queues.learnt})

    @app.post("/selection")
    def select(changes: Annotated[dict[str, bool], Body()]) -> Json:
        desk.select(changes)
        return Json({})

    @app.get("/cards")
    def cards(key: Annotated[list[str], Query()]) -> Json:
        return Json({x: desk.caption(x) for x in key})

    def card_of(key: str) -> Card:
        if (card := desk.shown_card(key)) is None:
            raise HTTPException(404, "that image is not under review")
        return card

    @app.get("/images/{key}")
    def image(key: str) -> Response:
        content = pictures.thumbnail(card_of(key))
        return Response(content, headers={"Cache-Control": "private, max-age=3600"}, media_type="image/jpeg")

    @app.get("/explanations/{key}")
    def explanation(key: str) -> Json:
        return Json(pictures.explanation(desk.current, card_of(key)))

    @app.get("/labels")
    def labels() -> Json:
        return Json(desk.labels() | {"unselected": list(desk.current.memory.unselected)})

    @app.post("/labels")
    def label(changes: Annotated[dict[str, str | None], Body()]) -> Json:
        return Json(desk.label(changes))

    @app.post("/refit")
    def start_refit(may_branch: bool = False) -> Json:
        desk.start_refit(may_branch=may_branch)
        return status()

    @app.post("/later-run")
    def go_on_with_later_run() -> Json:
        desk.go_on_with_later_run()
        return status()

    @app.delete("/refit")
    def stop_refit() -> Json:
        desk.stop_refit()
        return status()

    return app


def _refusal(request: Request) -> Response | None:
    headers, host = request.headers, request.headers.get("host", "")
    if not _LOOPBACK.fullmatch(host):  # another name that resolves to loopback would make its site our origin
        return Json({"error": "open this page at 127.0.0.1 or localhost"}, 403)
    is_link_to_page = request.scope["path"] == "/" and headers.get("sec-fetch-dest") == "document"
    is_own_site = is_link_to_page or headers.get("sec-fetch-site", "none") in ("same-origin", "none")
    origin = headers.get("origin", f"http://{host}" if request.method == "GET" else None)
    if not is_own_site or origin != f"http://{host}":
        return Json({"error": "only the review page itself may ask this"}, 403)
    if "transfer-encoding" in headers or int(headers.get("content-length", 0)) > _MAX_BODY:
        return Json({"error": f"a request must state its length, of {_MAX_BODY // 2**20} MB at most"}, 413)
    return None
