"""docs/protocol.md against the code: the head's schema, the digest and the rules on keys."""

import re
from pathlib import Path

from gateway.site.records import MAX_SAFE_INTEGER, Head
from signer.keys import AREAS, Writes
from tests.support.sites import artifact_of

PAGE = (Path(__file__).parents[2] / "docs/protocol.md").read_text()
SCHEMA = Head.model_json_schema()
WRITES = {
    Writes.ANY: "any",
    Writes.SAME_BYTES: "any, but never other bytes",
    Writes.CONDITIONAL: "conditional",
    Writes.ONCE: "`absent`",
}


def value_of(schema):
    match schema:
        case {"$ref": _}:
            return "object"
        case {"const": text}:
            return f'`"{text}"`'
        case {"enum": texts}:
            return " or ".join(f'`"{text}"`' for text in texts)
        case {"pattern": pattern}:
            return f"`{pattern.strip('^$')}`"
        case {"maxLength": most}:
            return f"up to {most} characters"
        case {"minimum": least, "maximum": most} if most < MAX_SAFE_INTEGER:
            return f"{least}" if least == most else f"{least} to {most:,}"
        case {"minimum": least}:
            return f"from {least}"
    raise AssertionError(f"the page has no words for {schema}")


def rows_of(model, prefix=""):
    for name, member in model["properties"].items():
        schema, *null = member.get("anyOf", [member])
        is_required = name in model["required"]
        value = value_of(schema) + (" or null" * len(null) if is_required else ", optional")
        yield f"| `{prefix}{name}` | {value} | {member.get('description', '')} |".replace("  ", " ")
        if reference := schema.get("$ref"):
            yield from rows_of(SCHEMA["$defs"][reference.rpartition("/")[2]], f"{name}.")


def test_the_heads_schema_is_the_models():
    table = "\n".join(["| Member | Value | Meaning |", "|---|---|---|", *rows_of(SCHEMA)])
    assert f"\n\n{table}\n\n" in PAGE, f"The table should be:\n{table}"


def test_the_worked_digest():
    assert f"`{artifact_of({'index.html': b'hello', 'a.css': b''}).digest}`" in PAGE


def test_each_prefix_has_its_rules():
    rows = re.findall(r"^\| (`\w+/`.*?) \| (.*?) \| (yes|no) \|$", PAGE, re.MULTILINE)
    found = {name: (put, end) for names, put, end in rows for name in re.findall(r"`(\w+)/", names)}
    assert found == {
        name: (WRITES[area.writes], "yes" if area.deletable else "no")
        for name, area in AREAS.items()
    }
