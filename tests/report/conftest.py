import pytest
from playwright.sync_api import sync_playwright

from ..support import chromium, need_program


@pytest.fixture(scope="module")
def browser():
    need_program("chromium")
    with sync_playwright() as playwright:
        yield chromium(playwright)


@pytest.fixture
def visit(browser):
    """Opens a page. The test fails if it logs an error, opens a dialog or asks for anything but its own server's."""
    problems, context = [], browser.new_context()

    def open_page(url, own=None):
        page = context.new_page()
        page.on("console", lambda message: message.type in ("error", "warning") and problems.append(message.text))
        page.on("pageerror", lambda error: problems.append(error))
        page.on("dialog", lambda dialog: (problems.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda request: request.url.startswith(own or url) or problems.append(request.url))
        page.goto(url)
        return page

    yield open_page
    context.close()
    assert not problems
