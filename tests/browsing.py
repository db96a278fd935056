"""What every report must do in a browser."""

PHONE = {"width": 380, "height": 700}
_DEAD_LINKS = """() => [...document.querySelectorAll("a")].map((link) => link.getAttribute("href"))
  .filter((href) => document.querySelectorAll(`[id="${href.slice(1)}"]`).length !== 1)"""
_SMALLEST_TEXT = """() => Math.min(...[...document.querySelectorAll("svg text")].map(
  (text) => parseFloat(getComputedStyle(text).fontSize) * Math.hypot(
    text.getScreenCTM().a, text.getScreenCTM().b)), 99)"""


def check_page(page):
    """Each link has one target. On a phone, every result is on screen and charts are legible."""
    assert page.evaluate(_DEAD_LINKS) == []
    size = page.viewport_size
    page.set_viewport_size(PHONE)
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
    for result in page.locator(".outcome:visible").all():
        box = result.bounding_box()
        assert box["x"] + box["width"] <= PHONE["width"]
    assert page.evaluate(_SMALLEST_TEXT) >= 10
    page.set_viewport_size(size)


def follow(page, link):
    """The listing that a link opens, which must then be in view."""
    link.click()
    assert 0 <= page.locator(":target").bounding_box()["y"] < page.viewport_size["height"]
    return page.locator(".listing:has(> :target)")


def shown(listing, selector):
    return listing.locator(f".entry:visible {selector}:visible").all_inner_texts()
