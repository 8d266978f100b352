"""A small API server's core: it publishes sites by the operation protocol, on `signer` alone.

Each step can be repeated, and only the last one is visible to visitors. A client that gets an error
therefore sends the same request again, and the operation commits at most once. Tokens, the limit
on a namespace's sites and the HTTP routes are left out.
"""

import hashlib
import json
import mimetypes
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from signer import ABSENT, Code, Condition, OutcomeUnknown, Refusal, Signer, SyncStorageClient

CONTRACT = "hraness.wordcell.hosted-operation.v1"

Record = dict[str, Any]


class Conflict(Exception):
    """The operation has not committed, and never will."""


class ApiServer:
    def __init__(self, objects_url: str, secret: str, owner: str) -> None:
        """`owner` is the SHA-256 of the namespace's token, in hex."""
        self.storage = SyncStorageClient(objects_url, Signer(secret))
        self.owner = owner
        self.key8 = owner[:8]

    def close(self) -> None:
        self.storage.close()

    def publish(
        self, slug: str, files: Mapping[str, bytes], operation_id: str, expected_revision: int
    ) -> Record:
        """Returns the head that the operation committed, now or in an earlier try.

        After a `StorageError` the outcome is unknown, and the same call settles it.
        """
        digest = artifact_digest(files)
        operation = {
            "contract": CONTRACT,
            "id": operation_id,
            "expectedRevision": expected_revision,
        }
        request = {"kind": "publish", "body": {"operation": operation, "artifact": digest}}
        terms = {"kind": "publish", "requestDigest": hashlib.sha256(encode(request)).hexdigest()}

        # The intent binds the operation's id to this request.
        intent = {"v": 1, "ownerDigest": self.owner, "slug": slug, "operation": operation} | terms
        if self.create(self.journal(slug, operation_id, "intent"), intent) != intent:
            raise Conflict(f"operation {operation_id} belongs to another request")

        current, unchanged = self.read(self.head_key(slug))
        if committed := self.result(slug, operation_id, current):
            return committed
        if (current["revision"] if current else 0) != expected_revision:
            raise Conflict(f"{slug} is no longer at revision {expected_revision}")

        # Every file is durable before any record names the artifact.
        for path, body in files.items():
            content_type = mimetypes.guess_type(path)[0] or "application/octet-stream"
            self.storage.put(f"s/{self.key8}/{digest}/{path}", body, content_type=content_type)
        head = self.new_head(slug, digest, files, operation | terms, current)
        head = self.create(self.journal(slug, operation_id, "prepared"), head)

        # The old head is the only proof of its own operation, so it is kept as a receipt.
        if current and current["v"] == 2:
            self.create(self.journal(slug, current["operation"]["id"], "receipt"), current)
        return self.commit(slug, head, unchanged)

    def commit(self, slug: str, head: Record, unchanged: Condition) -> Record:
        try:
            self.write(self.head_key(slug), head, unchanged)
        except Refusal as refusal:
            if refusal.code is not Code.PRECONDITION_FAILED:
                raise
            # The write that got there first may be a late one from an earlier try.
            current, _ = self.read(self.head_key(slug))
            if not self.result(slug, head["operation"]["id"], current):
                raise Conflict(f"another operation replaced {slug} first") from None
        return head

    def result(self, slug: str, operation_id: str, current: Record | None) -> Record | None:
        """A committed operation is in the current head, or else in its receipt."""
        if current and current.get("operation", {}).get("id") == operation_id:
            return current
        return self.read(self.journal(slug, operation_id, "receipt"))[0]

    def new_head(
        self,
        slug: str,
        digest: str,
        files: Mapping[str, bytes],
        operation: Record,
        current: Record | None,
    ) -> Record:
        now = datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
        live = current and current.get("site", current)  # A v1 head is itself the site's record.
        revision = operation["expectedRevision"] + 1
        place = {"slug": slug, "key8": self.key8, "revision": revision}
        site = place | {
            "v": 1,
            "digest": digest,
            "sourceDigest": f"sha256:{digest}",
            "notes": 0,
            "files": len(files),
            "bytes": sum(map(len, files.values())),
            "createdAt": live["createdAt"] if live else now,
            "updatedAt": now,
        }
        operation = operation | {"revision": revision, "status": "committed"}
        return place | {"v": 2, "ownerDigest": self.owner, "site": site, "operation": operation}

    def head_key(self, slug: str) -> str:
        return f"sites/{self.key8}/{slug}.json"

    def journal(self, slug: str, operation_id: str, record: str) -> str:
        return f"ops/{self.owner}/{slug}/{operation_id}/{record}.json"

    def read(self, key: str) -> tuple[Record | None, Condition]:
        """Returns the record, and the condition that it has not changed since."""
        stored = self.storage.get(key)
        return (json.loads(stored.body), Condition(stored.identity)) if stored else (None, ABSENT)

    def write(self, key: str, record: Record, condition: Condition) -> None:
        self.storage.put(key, encode(record), condition=condition, content_type="application/json")

    def create(self, key: str, record: Record) -> Record:
        """Write a key once, and return the record that won: this one, or an earlier one."""
        try:
            self.write(key, record, ABSENT)
        except (Refusal, OutcomeUnknown):
            if (winner := self.read(key)[0]) is None:
                raise
            return winner
        return record


def artifact_digest(files: Mapping[str, bytes]) -> str:
    lines = (f"{path}\0{hashlib.sha256(files[path]).hexdigest()}\n" for path in sorted(files))
    return hashlib.sha256("".join(lines).encode()).hexdigest()


def encode(record: Record) -> bytes:
    return json.dumps(record, sort_keys=True, separators=(",", ":")).encode()
