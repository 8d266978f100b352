"""Publishing the live files with another list of snippets or style classes."""

from typing import Any

from gateway.errors import Problem, PublishError
from gateway.publishing.build.builder import Builder
from gateway.publishing.commit.operations import Receipt
from gateway.publishing.commit.snapshots import Json
from gateway.site.records import Operation


async def set_decorations(
    builder: Builder, operation: Operation, request: Any, decorations: Json, label: str | None
) -> Receipt:
    absent = PublishError(Problem.NOT_FOUND, "No site is live at this slug")
    await builder.check_content(decorations)
    if (await builder.site.state()).head is None:
        raise absent  # Beginning an operation would use up a slot for a mistyped slug.
    attempt = await builder.site.begin("publish", operation, request)
    if attempt.needs_build:
        if (live := await builder.start(attempt.state)) is None:
            raise absent
        snapshot = await builder.check_content(await builder.snapshot_of(live) | decorations)
        build = await builder.redecorate(live, snapshot)
        await builder.prepare(attempt, build, "content", label)
    return await attempt.commit()
