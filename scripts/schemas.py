"""Writes schemas/ from the code: python -m scripts.schemas"""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import msgspec

from bandit_worker.events.messages import Click, Conversion, Impression
from bandit_worker.serving.messages import RankingMessage

FOLDER = Path(__file__).parents[1] / "schemas"

_NAMES_AN_ARM = [
    {"required": ["arms"], "properties": {"arms": {"type": "array", "minItems": 1}}},
    {"required": ["arm"], "properties": {"arm": {"type": ["string", "integer"]}}},
]


def _requiring_any(*choices: list[str]) -> dict[str, Any]:
    not_null = {"not": {"type": "null"}}
    return {"anyOf": [{"required": c, "properties": dict.fromkeys(c, not_null)} for c in choices]}


def schemas() -> dict[str, dict[str, Any]]:
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    a_trial = _requiring_any(
        ["impression_id", "arm"], ["impression_id", "position"], ["user", "arm"]
    )
    a_viewer = _requiring_any(["user"], ["impression_id"])
    return {
        "impression": dialect | msgspec.json.schema(Impression) | {"anyOf": _NAMES_AN_ARM},
        "click": dialect | msgspec.json.schema(Click) | a_trial,
        "conversion": dialect | msgspec.json.schema(Conversion) | a_viewer,
        "ranking": dialect | msgspec.json.schema(RankingMessage),
    }


if __name__ == "__main__":
    for name, schema in schemas().items():
        (FOLDER / f"{name}.schema.json").write_text(json.dumps(schema, indent=2) + "\n")
