"""Vaults for the renderer's tests, written as one mapping of paths to text."""

import hashlib
import json
from pathlib import Path

from gateway.render.markdown.options import Attachment, VaultOptions
from gateway.render.markdown.vault import render_vault
from gateway.site.content_types import is_note

BASE_PATH = "/p/0123abcd/notes/"
EXAMPLE = Path(__file__).parents[3] / "examples" / "notes"


def render(files, live=None, **options):
    """`live` is the site that this one replaces."""
    files = {path: text.encode() if isinstance(text, str) else text for path, text in files.items()}
    notes = {path: data for path, data in files.items() if is_note(path)}
    attachments = {
        path: Attachment(len(data), hashlib.sha256(data).hexdigest())
        for path, data in files.items()
        if path not in notes
    }
    options = VaultOptions.model_validate(options)
    old = live.files if live else {}
    site = render_vault(notes, attachments, options, BASE_PATH, "https://sites.example", old)
    return site._replace(files=site.files | {path: old[path] for path in site.kept})


def example():
    files = (path for path in EXAMPLE.rglob("*") if path.is_file())
    return {path.relative_to(EXAMPLE).as_posix(): path.read_bytes() for path in files}


def write_site(folder, files, **options):
    site = render(files, **options)
    assets = {path: files[asset.source_path] for path, asset in site.assets.items()}
    for path, data in (site.files | assets).items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(data)
    return site


def record(site, path):
    return json.loads(site.files[path])


def slugs(site):
    return [entry["s"] for entry in record(site, "catalog.json")["entries"]]


def prose(site, slug):
    page = site.files[f"n/{slug}/index.html"].decode()
    return (
        page.partition('<div class="prose" dir="auto">')[2]
        .partition("</div>\n</article>")[0]
        .strip()
    )
