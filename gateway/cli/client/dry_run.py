"""What a publication of prebuilt files would do, found out by only reading from the server."""

from collections.abc import Container, Mapping

from gateway.cli.client.addresses import working_address
from gateway.cli.client.download import Stored
from gateway.cli.client.publish import Publication
from gateway.cli.client.remote import Client, Json, Remote
from gateway.cli.output import note, progress_bars, report, table
from gateway.errors import CommandError
from gateway.site.artifact import Artifact, home_page_in, with_kept_assets
from gateway.site.rules import MAX_FILE_BYTES, RULE_FILES


def show_changes(
    client: Client, publication: Publication, as_json: bool, preview: str | None
) -> None:
    """It fails, after the list, if the publication would be refused."""
    folder, slug, _, members, _ = publication
    with progress_bars() as progress:
        build = folder.hash(progress)

    async def compare(remote: Remote) -> tuple[Artifact, Artifact, str | None]:
        addresses = await remote.call("GET", f"/sites/{slug}/addresses")
        working_address(folder, addresses["url"], addresses["ownUrl"])  # It gives its warnings.
        live, new = (await remote.site(slug)).get("site"), build
        refusal = await _too_late(remote, slug, preview, members.get("sequence"))
        if live is None:
            return Artifact([]), new, refusal
        old = await (stored := Stored(remote, slug, str(live["revision"]), "source")).files()
        if globs := members.get("keepAssets"):
            before = await Stored(remote, slug, stored.name, "build").files()
            new = with_kept_assets(build, old if before.digest == build.digest else before, globs)
        if preview is None:
            refusal = refusal or await _mistake(remote, publication, stored, old, new)
        return old, new, refusal

    old, new, refusal = client.run(compare)
    before, after = ({file.path: file.sha256 for file in each.files} for each in (old, new))
    lists = {
        "added": [path for path in after if path not in before],
        "changed": [path for path in after if before.get(path, after[path]) != after[path]],
        "removed": [path for path in before if path not in after],
    }
    rows = [(change, path) for change, paths in lists.items() for path in paths]
    rows += [("left out", path) for path in folder.left_out]
    if rows or as_json:
        report(lists | {"leftOut": list(folder.left_out)}, as_json, table(rows))
    counts = ", ".join(f"{len(paths):,} {change}" for change, paths in lists.items())
    note(f"Files: {counts}. Nothing was stored.")
    if refusal:
        raise CommandError(f"it would be refused: {refusal}")


async def _too_late(
    remote: Remote, slug: str, preview: str | None, sequence: int | None
) -> str | None:
    if sequence is None:
        return None
    highest = await _highest_sequence(remote, slug, preview) or 0
    return f"build {highest:d} has been published" if highest > sequence else None


async def _highest_sequence(remote: Remote, slug: str, preview: str | None) -> int | None:
    if preview:
        previews = (await remote.call("GET", f"/sites/{slug}/previews"))["previews"]
        return next((each["sequence"] for each in previews if each["name"] == preview), None)
    query: Json = {"limit": 100}
    while True:
        reply = await remote.versions(slug, **query)
        numbers = [each["sequence"] for each in reply["versions"] if each["sequence"] is not None]
        if numbers or reply["nextBefore"] is None:
            return max(numbers, default=None)
        query["before"] = reply["nextBefore"]


async def _mistake(
    remote: Remote, publication: Publication, live: Stored, old: Artifact, new: Artifact
) -> str | None:
    folder, slug, _, members, _ = publication
    project = (await remote.version(slug, live.name))["version"]["project"]
    if members.get("sameProject") and project not in (None, members["project"]):
        return "the live site was published from another project (see --slug)"
    new_rules = {name: folder.start_of(name, MAX_FILE_BYTES) for name in RULE_FILES}
    if members.get("allowNoIndex") or _has_home_page(new.by_path(), new_rules):
        return None
    old_rules = {
        file.path: (await live.read([{"path": file.path, "length": MAX_FILE_BYTES}]))[0]
        for file in old.files
        if file.path in RULE_FILES
    }
    if _has_home_page(old.by_path(), old_rules):
        return "the live site has a home page, and this build has none (see --allow-no-index)"
    return None


def _has_home_page(paths: Container[str], rule_files: Mapping[str, bytes]) -> bool:
    wanted = home_page_in(rule_files)
    return wanted is None or any(path in paths for path in wanted)
