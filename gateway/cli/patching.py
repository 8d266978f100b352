"""What `sitegate patch` does once its options are read."""

import difflib
import hashlib
import json
import sys
from collections.abc import Iterator, Sequence

from gateway.cli.credentials import ClientSettings
from gateway.cli.edits import NOUNS, Edit, object_in
from gateway.cli.history import note_issues
from gateway.cli.mistakes import CommandError
from gateway.cli.options import given
from gateway.cli.output import note, printable, report
from gateway.cli.remote import Json, Refused, Unanswered, with_remote
from gateway.publishing.commit.snapshots import SNIPPETS, STYLE_CLASSES
from gateway.render.content import Snippet, StyleClass, preimage

_ARRAYS = {SNIPPETS: "snippetPatches", STYLE_CLASSES: "styleClassPatches"}
# A stored object may have other members, but a replacement may not.
_KNOWN = {
    member: {field.alias for field in model.model_fields.values()}
    for member, model in ((SNIPPETS, Snippet), (STYLE_CLASSES, StyleClass))
}


def patch_site(
    settings: ClientSettings,
    slug: str,
    edits: Sequence[Edit],
    label: str | None,
    *,
    ask: bool,
    as_json: bool,
) -> None:
    def send(action: str) -> Json:
        path = f"/sites/{slug}/published-baseline/{action}"
        return with_remote(settings, lambda remote: remote.call("POST", path, content=body))

    live = with_remote(settings, lambda remote: remote.live_version(slug))
    if not (patches := _patches(live["version"]["snapshot"], edits)):
        note(f"Nothing to publish: version {live['version']['versionNumber']:d} is already so")
        report(live, as_json, printable(live["urls"]["publicUrl"]))
        return
    body = _request(live["version"], patches | given(label=label), settings.bearer())

    preview = send("preview")
    note(f"Preview: {printable(preview['urls']['previewUrl'])}")
    note_issues(preview["qualityReport"])
    if any(issue["severity"] == "error" for issue in preview["qualityReport"]["issues"]):
        raise CommandError("the patch cannot be published with these errors")
    if ask:
        _confirm(f"Publish this change to {slug}?")
    try:
        reply = send("patch")
    except (Refused, Unanswered) as error:
        if isinstance(error, Refused) and error.status < 500:
            raise
        raise CommandError(f"{error}; run this again to settle the patch") from None
    note(f"Published version {reply['version']['versionNumber']:d}")
    report(reply, as_json, printable(reply["urls"]["publicUrl"]))


def _patches(snapshot: Json, edits: Sequence[Edit]) -> dict[str, list[Json]]:
    """Also shows each change."""
    edited: dict[tuple[str, str], Json] = {}
    for member, object_id, apply in edits:
        so_far = edited.get((member, object_id)) or object_in(snapshot, member, object_id)
        edited[member, object_id] = apply(so_far)
    patches: dict[str, list[Json]] = {}
    for (member, object_id), new in edited.items():
        if new == (old := object_in(snapshot, member, object_id)):
            continue
        new = {name: value for name, value in new.items() if name in _KNOWN[member]}
        note(printable(f"{NOUNS[member]} {object_id}"))
        for line in [*difflib.unified_diff([*_lines(old)], [*_lines(new)], n=1)][2:]:
            if not line.startswith("@@"):
                note(printable(f"{line[0]} {line[1:]}".expandtabs(4)))
        patch = {"id": object_id, "expectedSha256": preimage(old), "replacement": new}
        patches.setdefault(_ARRAYS[member], []).append(patch)
    return patches


def _lines(members: Json, prefix: str = "") -> Iterator[str]:
    for name, value in members.items():
        if isinstance(value, dict):
            yield from _lines(value, f"{prefix}{name}.")
        else:
            text = value if isinstance(value, str) else json.dumps(value)
            yield from (f"{prefix}{name}: {line}" for line in text.splitlines())


def _request(version: Json, members: Json, token: str) -> str:
    """The key follows from the rest, so that running the command again repeats the request."""
    request = {name: version[name] for name in ("siteId", "organizationId", "workspaceId")}
    request |= {"expectedVersionId": version["id"], **members}
    key = hashlib.sha256(json.dumps([token, request]).encode()).hexdigest()
    return json.dumps(request | {"idempotencyKey": key})


def _confirm(question: str) -> None:
    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise CommandError("nothing was published (in a script, use --yes)")
