import pytest


@pytest.fixture
def page(browser):
    """A tab in which a script's error, or anything that a policy blocks, fails the test."""
    with browser.new_page() as page:
        problems = []
        page.on("pageerror", lambda error: problems.append(error))
        page.on("console", lambda line: "Security Policy" in line.text and problems.append(line))
        yield page
    assert problems == []
