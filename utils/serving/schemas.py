"""The answers' forms, for the OpenAPI schema. docs/formats.md describes them as lines of predictions.jsonl."""

from typing import Any

from pydantic import BaseModel, Field


class Box(BaseModel):
    xyxy: list[float] = Field(description="Left, top, right and bottom, in pixels of the upright image.")
    conf: float
    cls: int
    name: str
    polygon: list[list[float]] | None = Field(None, description="Of a model for masks: the outline's points.")
    obb: list[float] | None = Field(None, description="Of a model for oriented boxes: centre, sides and radians.")
    keypoints: list[list[float]] | None = Field(None, description="Of a model for keypoints: x, y and confidence.")


class Prediction(BaseModel):
    format: int
    source: str = Field(description="The name of the form's file, or else 'image'.")
    frame: None
    seconds: None
    size: list[int] = Field(description="Width and height.")
    boxes: list[Box] = Field(description="The most confident first.")


class Problem(BaseModel):
    detail: str = Field(description="The cause, and the fix.")


REFUSALS = {
    400: "The body is not a whole image, or a parameter is wrong.",
    401: "The token is missing or wrong.",
    403: "The server has no token, and the request comes from another origin or is for another host.",
    408: "The request took too long to arrive.",
    413: "The body has too many bytes, or the image too many pixels.",
    503: "The queue is full. Try again.",
}
BINARY = {"type": "string", "format": "binary"}
PREDICT_ROUTE: dict[str, Any] = {
    "response_model": Prediction,
    "responses": {status: {"model": Problem, "description": text} for status, text in REFUSALS.items()},
    "openapi_extra": {
        "parameters": [
            {"name": name, "in": "query", "description": text, "schema": {"type": "array", "items": {"type": "string"}}}
            for name, text in (("conf_thres", "Such as 0.5, auto or cat=0.3."), ("classes", "Names or ids to keep."))
        ],
        "requestBody": {
            "required": True,
            "content": {
                "application/octet-stream": {"schema": BINARY},
                "multipart/form-data": {"schema": {"type": "object", "properties": {"file": BINARY}}},
            },
        },
    },
}
