"""What a caller outside pyroset needs to know of a model, to prepare its input and to read its output."""

from pyroset.model.model import Model


def describe(model: Model) -> dict[str, object]:
    frame, scale = model.encoder.frame, model.input_scale
    described: dict[str, object] = {"classes": model.classes, "reject_rate": model.reject_rate}
    if frame is None:
        return described | {"columns": scale.columns}
    return described | {"resizing": vars(frame) | {"min_side": scale.min_side_for(frame), "levels": scale.levels}}
