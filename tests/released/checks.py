import json
from pathlib import Path

import numpy as np


def read(path):
    return json.loads(Path(path).read_text(encoding="utf-8"))


def assert_predicts(model, inputs, expected):
    prediction = model.predict(inputs)
    assert model.classes == expected["classes"]
    for field, values in expected["prediction"].items():
        if field in ("label", "verdict", "class_index", "parent_choices"):
            assert getattr(prediction, field).tolist() == values
        else:
            np.testing.assert_allclose(getattr(prediction, field), values, rtol=1e-4, atol=1e-4, err_msg=field)
