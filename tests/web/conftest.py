"""One service that has read the grocery's month, and one browser, shared by the package."""

import pytest

from tests.web import grocery
from tests.web.harness import DEVICE_OPTIONS, TIMEOUT_SECONDS, launch_chromium, start_dashboard

INVALID_MESSAGE_COUNT = 12


@pytest.fixture(scope="package")
def dashboard(tmp_path_factory):
    with start_dashboard(tmp_path_factory.mktemp("shop")) as harness:
        messages = grocery.encode_messages(grocery.get_baskets())
        for start in range(0, len(messages), 5000):
            harness.send_messages(messages[start : start + 5000])
        harness.send_messages(
            [("Harbour", f'{{"customer": "card {index}"') for index in range(INVALID_MESSAGE_COUNT)]
        )
        harness.wait_until_closed(grocery.CLOSED_UNTIL, len(grocery.STORE_NAMES))
        yield harness


@pytest.fixture(scope="package")
def browser():
    with launch_chromium() as browser:
        yield browser


def create_page(browser, **options):
    page = browser.new_page(**options)
    page.set_default_timeout(TIMEOUT_SECONDS * 1000)
    page.console_messages, page.requested_urls = [], []
    page.on("console", lambda message: page.console_messages.append(message.text))
    page.on("pageerror", lambda error: page.console_messages.append(str(error)))
    page.on("request", lambda request: page.requested_urls.append(request.url))
    return page


@pytest.fixture
def open_page(browser):
    """Return a function that opens a URL. Any console message left in a page fails the test."""
    pages = []

    def open_url(url, **options):
        pages.append(page := create_page(browser, **options))
        page.goto(url)
        return page

    yield open_url
    outcomes = [(page.console_messages.copy(), page.evaluate("window.ran")) for page in pages]
    for page in pages:
        page.close()
    assert outcomes == [([], None)] * len(pages)


@pytest.fixture(scope="module")
def module_page(browser):
    with create_page(browser) as page:
        yield page


@pytest.fixture
def shared_page(module_page):
    """One page for a module's tests, at desktop width. Any console message fails the test."""
    module_page.set_viewport_size(DEVICE_OPTIONS["desktop"]["viewport"])
    yield module_page
    messages, module_page.console_messages[:] = module_page.console_messages.copy(), []
    assert messages == []
