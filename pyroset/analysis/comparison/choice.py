"""Which guide to use, by a comparison's record."""

from typing import Any, NamedTuple

from pyroset.analysis.comparison.summary import DECISIVE, SUBSAMPLED, Row, sign_of, standing
from pyroset.data.names import listed
from pyroset.guides import Dropout
from pyroset.guides.base import GUIDES


class Choice(NamedTuple):
    name: str
    """Of its row."""
    flag: str
    reason: str

    def __str__(self) -> str:
        return f"Use {self.name} ({self.flag}). {self.reason}"


def choose(record: dict[str, Any]) -> Choice | None:
    """Of the guides that fewest others are shown to beat, the default, or else the quickest. None if all failed.

    One guide beats another by the weightiest measure in which they are shown to differ.
    """
    guides = [x for x in record["rows"] if x["kind"] == "guide" and x["name"] != SUBSAMPLED]
    if not guides:
        return None
    guides = [x for x in guides if len(x["seeds"]) == max(len(y["seeds"]) for y in guides)]
    wins = {(x["name"], y["name"]): m for x in guides for y in guides if (m := _won_by(x, y, record["margin"]))}
    defeats = {x["name"]: sum(loser == x["name"] for _, loser in wins) for x in guides}
    level = [x for x in guides if defeats[x["name"]] == min(defeats.values())]
    name = min(level, key=lambda x: (x["name"] != Dropout.name, x["values"]["fit_seconds"]["mean"]))["name"]

    beaten = {x: [b for (a, b), measure in wins.items() if a == name and measure == x] for x in DECISIVE.values()}
    reasons = [f"It beats {listed(losers, 8)} in {measure}." for measure, losers in beaten.items() if losers]
    if len(guides) == 1:
        reasons.append("No other guide was compared on as many seeds.")
    elif len(level) > 1:
        start = "No guide is beaten less often" if defeats[name] else "No guide is shown to be better"
        why = "the default" if name == Dropout.name else f"the quickest to fit of the {len(level)} that are level"
        reasons.append(f"{start}, and it is {why}.")
    return Choice(name, f"--guide {name}" if name in GUIDES else "pass it to pyroset.fit as guide", " ".join(reasons))


def _won_by(row: Row, other: Row, margin: float) -> str | None:
    for (group, key), title in DECISIVE.items():
        interval = row[group].get(key, {}).get("against", {}).get(other["name"])
        if standing(interval, margin) == "worse":  # one of the two is
            return title if sign_of(key) * interval[0] > 0 else None
    return None
