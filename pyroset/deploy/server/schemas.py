"""The shapes of requests and answers. They make the OpenAPI description; `deploy/batch.py` makes the rows."""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field

_FILE = {"type": "string", "format": "binary"}
IMAGES_BODY = {
    "requestBody": {
        "required": True,
        "description": "One image as the body, or several as files of a form, under any field names.",
        "content": {
            "multipart/form-data": {
                "schema": {"type": "object", "properties": {"files": {"type": "array", "items": _FILE}}}
            },
            "application/octet-stream": {"schema": _FILE},
        },
    }
}


class ExplainOptions(BaseModel):
    model_config = ConfigDict(extra="forbid")  # a misspelt option must not pass for the default

    reject_rate: float | None = Field(None, description="The share of known images that may be rejected.")
    boxes: str | None = Field(
        None,
        description="JSON: for each file, its objects' [left, top, right, bottom], in pixels of the upright image. "
        "With one file, its list alone will do. There is then an answer for each box.",
    )


class PredictOptions(ExplainOptions):
    coverage: float | None = Field(None, description="Adds label_set, the classes that cannot be ruled out.")


class _Decision(BaseModel):
    source: str = Field(description='The file\'s name as it was sent, or "body".')
    label: str | None = Field(description='A class, or "unknown".')
    confidence: float | None
    p_unknown: float | None
    best_known: str | None
    unknown_score: float | None
    p_value: float | None
    entropy: float | None
    mutual_information: float | None
    mc_error: float | None
    verdict: str | None
    error: str | None = Field(description="Why the image could not be read. All but source is then null.")
    parent: str | None = Field(None, description='Only if the model has parents; "" where none can be given.')
    left: float | None = Field(None, description="This and the next three only with boxes, clipped to the image.")
    top: float | None = None
    right: float | None = None
    bottom: float | None = None


class Prediction(_Decision):
    label_set: list[str] | None = Field(None, description="Only with a coverage.")


class Explanation(_Decision):
    sentence: str | None
    scores: dict[str, dict[str, float]] | None = Field(description="Each novelty score's value, part and spread.")
    heat_map: list[list[float]] | None = Field(description="Over the whole picture; above 1 is unusual.")
    nearest: list[dict[str, str]] | None = Field(description="The source and label of the nearest training images.")


class Predictions(BaseModel):
    predictions: list[Prediction]


class Explanations(BaseModel):
    explanations: list[Explanation]


class Refusal(BaseModel):
    error: str


def responses(answer: type[BaseModel]) -> dict[int | str, dict[str, Any]]:
    refusals = {
        400: "The body holds no image.",
        401: "The bearer token is missing or wrong.",
        413: "The body, its files, their pixels or their boxes are past a limit.",
        422: "An option is wrong, or the model cannot honour it.",
        503: "The queue is full.",
    }
    described: dict[int | str, dict[str, Any]] = {x: {"model": Refusal, "description": y} for x, y in refusals.items()}
    return described | {200: {"model": answer}}
