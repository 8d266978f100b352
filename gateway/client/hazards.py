"""Files that stop a publication: credentials, server code and Git LFS pointers.

A file is judged whole, by its name and by how it starts, so a page that quotes a key is ordinary.
An ordinary file costs one look-up, and one pattern that fails within its first bytes.
"""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from gateway.errors import Problem, PublishError
from gateway.site.globs import name_matcher

_WORKER = "_worker.js"  # Cloudflare Pages runs this file, or this folder, of a site's root.
_POINTER = "a Git LFS pointer"

_BLANK = rb"(?>\xef\xbb\xbf)?+\s*+"
_TEXT = rb"[^\x00-\x08\x0e-\x1f]"
_PEM_KEY = rb"(?s:.*?)-----BEGIN [A-Z0-9 ]*PRIVATE KEY"
_DER_KEY = rb"(?s:\x30(?:\x82..|\x81.|.)\x02\x01[\x00-\x03])"  # Unlike a certificate, a version.
_JWK = rb'\{(?=\s*+"(?:kty|kid|alg|crv|use|key_ops|ext|[denp])")(?=[^{}]{0,4000}?"kty"\s*:)'
_ASSIGNMENT = rb"\xff\xfe|(?:%s*?\n)??[ \t]*(?:export )?[\w.-]+[ \t]*[=:]" % _TEXT  # Or UTF-16.
_SHORT_MEMBER = rb'"\w{1,40}+"\s*+:\s*+(?:\{|"[^"]{0,300}+"\s*+,)\s*+'
_SECRET_MEMBER = (
    rb'"(?:private_?[kK]ey"\s*:\s*"-----BEGIN |client_secret"\s*:\s*"GOCSPX-'
    rb'|type"\s*:\s*"authorized_user"|SecretAccessKey"\s*:\s*"[\w/+]{40}")'
)

# What a file is under any name, if it starts so.
_BY_START = {
    rb"version https://git-lfs\.github\.com/spec/v1\s+(?:ext-.*\s+)*oid ": _POINTER,
    rb"-(?=----BEGIN )(?:----BEGIN [A-Z0-9 ]*PRIVATE KEY|%s)" % _PEM_KEY: "a private key",
    rb"(?>#.*+\s*+)++-----BEGIN [A-Z0-9 ]*PRIVATE KEY": "a private key",
    rb"\xff\xfe(?:-\0){5}[A-Z0-9 \0]*P\0R\0I\0V\0A\0T\0E": "a private key",  # in UTF-16
    rb"Bag Attributes" + _PEM_KEY: "a private key",
    _JWK + rb'[^{}]{0,4000}?"d"\s*:\s*"': "a private key",
    rb"PuTTY-User-Key-File-\d+:": "a private key",
    rb"# created: .*\s+# public key: .*\s+AGE-SECRET-KEY-1": "a private key",
    rb"\{\s*+(?:%s){0,16}?%s" % (_SHORT_MEMBER, _SECRET_MEMBER): "a service's credentials",
    rb"Access key ID,Secret access key\s+AKIA": "a service's credentials",
}
_TELLING_START = re.compile(_BLANK + b"(?:%s)" % b"|".join(s + b"()" for s in _BY_START))


class _Kind(NamedTuple):
    description: str
    endings: str  # Extensions, or whole names that have none.
    start: bytes
    path: str = ""


_KINDS = (
    _Kind("a private key", "pem key der p8 pk8 p12 pfx ovpn", _DER_KEY + b"|" + _PEM_KEY),
    _Kind("a key store", "jks keystore kdbx", rb"\xfe\xed\xfe\xed|\x03\xd9\xa2\x9a|" + _DER_KEY),
    _Kind(
        "environment variables",
        "env envrc local dev development test staging prod production",
        _ASSIGNMENT,
        r"(?i)(?!.*(?:example|sample|template)[^/]*$)(?:.*[./])?env(?:rc)?(?:\.\w+)*$",
    ),
    _Kind("passwords", "auth htpasswd pgpass", rb"(?:#.*\s+)*[\w.@+*-]+:\S"),
    _Kind(
        "a service's credentials",
        "credentials kubeconfig netrc npmrc",
        rb"(?!<)%s*?(?:secret_access_key *=|client-key-data:|\spassword \S|_authToken=)" % _TEXT,
    ),
    _Kind("Terraform's state", "tfstate backup", rb"\{", r"(?i).*\.tfstate"),
    _Kind("server code", "php php5 phtml asp aspx jsp cgi", rb"#!|(?s:.*?)<(?:\?php|\?=|%@)"),
    _Kind("server code", "js ts", rb"(?s:.*?)export [a-z ]+ onRequest", "functions/"),
)
_BY_ENDING = {
    ending: (kind.description, re.compile(kind.path), _BLANK + b"(?:%s)" % kind.start)
    for kind in _KINDS
    for ending in kind.endings.split()
}


def hazard_in(path: str, start: bytes) -> str | None:
    """Returns what makes a file unfit to publish, if anything. `start` is its first bytes."""
    if found := _TELLING_START.match(start):
        return list(_BY_START.values())[(found.lastindex or 0) - 1]
    if kind := _BY_ENDING.get(path.rpartition(".")[2].rpartition("/")[2].lower()):
        description, paths, starts = kind
        if paths.match(path) and re.match(starts, start):
            return description
    is_worker = _WORKER in path and path.partition("/")[0].removesuffix(".map") == _WORKER
    return "server code" if is_worker else None


def refuse_hazards(hazards: Mapping[str, str], include_hidden: Sequence[str]) -> None:
    """Fails with one message for all the files that no glob names. A bare `*` names none."""
    is_named = name_matcher(glob for glob in include_hidden if glob.strip("*?./"))
    found = {
        _WORKER if path.startswith(f"{_WORKER}/") else path: hazard
        for path, hazard in hazards.items()
    }
    if not (found := {path: hazard for path, hazard in found.items() if not is_named(path)}):
        return
    lines = [f"  {path!r}: {hazard}" for path, hazard in found.items()]
    if _POINTER in found.values():
        lines.append("Run `git lfs pull` to replace each pointer with its file, and build again.")
    lines.append("--exclude NAME leaves a file out, and --include-hidden NAME publishes it.")
    raise PublishError(Problem.BAD_FILES, "\n".join(["These files must not be public:", *lines]))
