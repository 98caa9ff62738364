"""The form of every answer and refusal, for the server and for the review page."""

import json
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import ValidationError
from starlette.exceptions import HTTPException as StarletteException

from pyroset.base.errors import PyrosetError
from pyroset.data.pixels import TooManyPixels


class Json(Response):
    """With escapes, since a class's or a file's name may hold what UTF-8 cannot."""

    media_type = "application/json"

    def render(self, content: Any) -> bytes:
        return json.dumps(content).encode()


def new_app(**options: Any) -> FastAPI:
    app = FastAPI(redoc_url=None, default_response_class=Json, **options)
    for kind in (StarletteException, RequestValidationError, ValidationError, PyrosetError):
        app.add_exception_handler(kind, _refusal)
    return app


async def _refusal(request: Request, error: Exception) -> Json:
    """Every refusal has one form: a line under "error"."""
    if isinstance(error, StarletteException):
        return Json({"error": error.detail}, error.status_code, error.headers)
    if isinstance(error, RequestValidationError | ValidationError):
        first = error.errors()[0]
        return Json({"error": f"{first['loc'][-1]}: {first['msg']}"}, 422)
    return Json({"error": str(error)}, 413 if isinstance(error, TooManyPixels) else 422)
