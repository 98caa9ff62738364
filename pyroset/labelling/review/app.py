"""The review page's routes. A request names an image by its fingerprint, and never by a path."""

from pathlib import Path
from typing import Annotated

from fastapi import Body, FastAPI, HTTPException, Query, Response

from pyroset.deploy.server.answers import Json, new_app
from pyroset.labelling.review import pictures
from pyroset.labelling.review.desk import Desk
from pyroset.labelling.review.guard import only_own_page
from pyroset.labelling.review.queues import Card

_STATIC = Path(__file__).with_name("static")
# Not `mimetypes`: on Windows it reads the registry, which often calls a script plain text.
_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}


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
        return Json(queues.ranking._asdict() | {"suspects": queues.suspects})

    @app.get("/cards")
    def cards(key: Annotated[list[str], Query()]) -> Json:
        return Json({x: desk.caption(x) for x in key})

    def card_of(key: str) -> Card:
        if (card := desk.card(key)) is None:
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
        return Json(desk.labels())

    @app.post("/labels")
    def label(changes: Annotated[dict[str, str | None], Body()]) -> Json:
        return Json(desk.label(changes))

    @app.post("/refit")
    def start_refit() -> Json:
        desk.start_refit()
        return status()

    @app.delete("/refit")
    def stop_refit() -> Json:
        desk.stop_refit()
        return status()

    return app
