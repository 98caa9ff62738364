"""Any site that the browser has open can send requests to loopback. Only the page's own get through."""

import re
from collections.abc import Awaitable, Callable

from fastapi import Request, Response

from pyroset.deploy.server.answers import Json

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
    response = _refusal(request) or await answer(request)
    response.headers.update(_HEADERS)
    response.headers.setdefault("Cache-Control", "no-store")
    return response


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
