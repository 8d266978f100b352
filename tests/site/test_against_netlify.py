"""Random rule files get the same answers here as from Netlify's own matcher.

The random files avoid the differences that docs/sites.md lists, and each of those that the matcher
can show has a case of its own.
"""

import json
import random
import re
import shutil
import subprocess
from pathlib import Path

from gateway.site.rules import Rules
from tests.support.needs import need

NETLIFY = Path(__file__).with_name("netlify")
WORDS = ["a", "b", "ab", "A", "a.html"]
HOSTS = ["one.example", "two.example"]


def netlify_answers(tmp_path, cases):
    need(shutil.which("node") and (NETLIFY / "node_modules").exists(), "Netlify's matcher")
    jobs = []
    for number, (text, requests) in enumerate(cases):
        (file := tmp_path / str(number)).write_text(text)
        jobs.append({"file": str(file), "requests": requests})
    command = ["node", NETLIFY / "match.mjs"]
    return json.loads(subprocess.check_output(command, input=json.dumps(jobs).encode(), timeout=60))


def our_answer(rules, request):
    path = request["path"][1:]
    asked = {
        "host": request["host"].encode(),
        "query": request["query"].encode(),
        "accept_language": request["language"].encode(),
    }
    action = rules.action(path, file_exists=False, **asked)
    forced = rules.action(path, file_exists=True, **asked) is not None
    return action and [action.status, action.location("/", b"").decode(), forced]


def random_rule(rng, number):
    parts = [rng.choice([*WORDS, f":{name}"]) for name in "xyz"[: rng.randrange(4)]]
    names = [part for part in parts if part.startswith(":")]
    ending = rng.choice(["", "", "/", "/*", "/*", "/a*", "/*/b"])
    names += [":splat"] * ("*" in ending)
    source = "".join(f"/{part}" for part in parts) + ending or "/"
    host = rng.choice(["", "", "", f"https://{rng.choice(HOSTS)}"])
    query = rng.choice(["", "", "", "", "p=1", "p=:p", "p=:p q=2"])
    names += [":p"] * (":p" in query)
    status = rng.choice([200, 301, 302, 307, 308, 404, 410, 451])
    origin = rng.choice(["", "https://far.example"]) if status // 100 == 3 else ""
    used = rng.sample(names, rng.randrange(len(names) + 1))
    target = "/".join([f"{origin}/to{number}", *used]) + rng.choice(["", "", "?k=v", "#top"])
    language = rng.choice(["", "", "", "", "Language=de", "Language=en-gb,fr"])
    return f"{host}{source} {query} {target} {status}{rng.choice(['', '!'])} {language}"


def random_request(rng):
    path = "".join(f"/{word}" for word in rng.choices(WORDS, k=rng.randrange(5)))
    return {
        "host": rng.choice(HOSTS),
        "path": path + rng.choice(["", "/"]) or "/",
        "query": rng.choice(["", "", "p=1", "p=2", "q=2&p=3", "p=1&p=4", "p", "r=1"]),
        "language": rng.choice(["", "de", "de-AT", "en", "en-GB", "fr"]),
    }


def random_cases(seed):
    rng = random.Random(seed)
    for _ in range(300):
        text = "\n".join(random_rule(rng, number) for number in range(rng.randint(1, 12)))
        yield text, [random_request(rng) for _ in range(40)]


def with_single_slashes(answer):
    return answer and [answer[0], re.sub("(?<!:)//+", "/", answer[1]), answer[2]]


def test_random_files_agree(tmp_path):
    cases, matched = list(random_cases(13)), 0
    for (text, requests), answers in zip(cases, netlify_answers(tmp_path, cases), strict=True):
        rules = Rules({"_redirects": text.encode()})
        assert rules.faults == []
        # Random rules often put a forced error below a fallback, which is rightly warned of.
        assert all("an earlier rule without !" in warning for warning in rules.warnings)
        for request, answer in zip(requests, answers, strict=True):
            ours = our_answer(rules, request)
            assert with_single_slashes(ours) == with_single_slashes(answer), (text, request)
            matched += answer is not None
    assert matched > 2000


def test_an_answer_changes_only_with_what_its_path_is_said_to_depend_on():
    for text, requests in random_cases(14):
        rules = Rules({"_redirects": f"/b /b?k=v\n/ab/* https://{HOSTS[0]}/ab/\n{text}".encode()})
        for request in requests:
            needed = rules.dependencies(request["path"][1:])._asdict()
            reduced = {name: value * needed.get(name, True) for name, value in request.items()}
            assert our_answer(rules, reduced) == our_answer(rules, request), (text, request)


DIFFERENCES = [
    # A rule file, a path, Netlify's target, and ours.
    ("/a/* /a/", "/a/b", None, "/a/"),
    ("/:x/:y /:y/:x", "/a/a", "/a/a", None),
    ("/* /:splat.html", "/a.html", "/a.html.html", None),
    ("/* /v2/:splat", "/v2x", None, "/v2/v2x"),
    ("/* /v2/:splat\n/v2/a /b", "/v2/a", None, "/b"),
    ("http://one.example/a /b", "/a", None, "/b"),
    ("/*.txt /b/:splat", "/a.txt", None, "/b/a"),
    ("/:slug.html /b/:slug", "/a.html", "/b/:slug", "/b/a"),
    ("/*/a/* /b/:splat", "/1/a/2/a/3", "/b/1/a/2", "/b/1"),
    ("/a* /b:splat", "/a/c", "/bc", "/b/c"),
    ("/a/* /b/:splat/c", "/a", "/b//c", "/b/c"),
    ("/:a/:ab /x/:ab", "/1/2", "/x/1b", "/x/2"),
]


def test_the_deliberate_differences(tmp_path):
    plain = {"host": HOSTS[0], "query": "", "language": ""}
    cases = [(text, [plain | {"path": path}]) for text, path, _, _ in DIFFERENCES]
    seen = []
    for (text, [request]), [answer] in zip(cases, netlify_answers(tmp_path, cases), strict=True):
        ours = our_answer(Rules({"_redirects": text.encode()}), request)
        seen.append((text, request["path"], answer and answer[1], ours and ours[1]))
    assert seen == DIFFERENCES
