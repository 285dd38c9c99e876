"""What must hold on every report's page."""

import re

import numpy as np

LOOKS = {
    "phone": (390, "light"),
    "dark phone": (390, "dark"),
    "desktop": (1280, "light"),
    "dark desktop": (1280, "dark"),
}
BOX_KINDS = ("hit", "class", "location", "both", "duplicate", "background")


def number(text):
    return int(text.replace(",", "") or 0)


def counts_on(page):
    pairs = page.eval_on_selector_all(
        "#controls button", "all => all.map(one => [one.dataset.kind, one.lastChild.textContent])"
    )
    return {kind: number(text) for kind, text in pairs}


def cells_of(page, table):
    return page.eval_on_selector_all(
        f"{table} tbody tr", "rows => rows.map(row => [...row.cells].map(cell => cell.textContent))"
    )


def percent(part, whole):
    return f"{int(100 * (part / whole) + 0.5)}%" if whole else "\u2013"


def sums_of(counts):
    """The objects, and the boxes."""
    return counts["hit"] + counts["confused"] + counts["missed"], sum(counts[kind] for kind in BOX_KINDS)


def check_agreement(page):
    """The summary, the table of classes, the matrix and the gallery's counts."""
    counts = counts_on(page)
    hits, (objects, boxes) = counts["hit"], sums_of(counts)
    said = [number(text) for text in re.findall(r"\d[\d,]*", page.inner_text("#plain"))]
    assert said == ([hits, objects, boxes - hits, boxes] if boxes else [objects]), said
    all_row, *rows = cells_of(page, "#classes")
    shares = [percent(hits, boxes), percent(hits, objects)]
    assert all_row[1:3] == shares == [page.inner_text("#precision"), page.inner_text("#recall")], all_row
    assert number(all_row[5]) == objects == sum(number(row[5]) for row in rows)

    matrix_rows = cells_of(page, "#matrix")
    titles, matrix = (
        [row[0] for row in matrix_rows],
        np.array([[number(cell) for cell in row[1:]] for row in matrix_rows]),
    )
    assert (matrix[:, :-1].sum(), matrix[:-1].sum(), matrix[-1].sum()) == (objects, boxes, counts["missed"]), matrix
    for name, precision, recall, *_ in [row for row in rows if row[0] in titles][:3]:
        page.select_option("#class", label=name)
        own, place = counts_on(page), titles.index(name)
        assert (matrix[place, place], matrix[:, place].sum(), matrix[place].sum()) == (own["hit"], *sums_of(own)), name
        assert (recall, precision) == tuple(percent(own["hit"], total) for total in sums_of(own)), name
    page.select_option("#class", label="all")


def check_page(page, look):
    width, scheme = LOOKS[look]
    check_agreement(page)
    if page.is_enabled("#goal"):
        page.select_option("#goal", "precision=80")
        for _, precision, *_, remark in cells_of(page, "#classes")[1:]:
            assert remark or precision in ("0%", "\u2013") or int(precision[:-1]) >= 80, precision
        check_agreement(page)

    assert page.evaluate("document.documentElement.scrollWidth") == width
    scores = "#map, #map50, #precision, #recall, #classes td, #ranking td, #points td"
    assert max(page.eval_on_selector_all(scores, "all => all.map(one => one.getBoundingClientRect().right)")) <= width
    assert page.eval_on_selector("#recall", "one => one.getBoundingClientRect().bottom + scrollY") < 600
    assert page.locator("svg:not([aria-label])").count() == 0
    background, ink = (
        np.mean([int(value) for value in re.findall(r"\d+", page.evaluate(f"getComputedStyle(document.body).{key}"))])
        for key in ("backgroundColor", "color")
    )
    assert (ink - background if scheme == "dark" else background - ink) > 150


class Stage:
    """The editor, worked by mouse and fingers. Points are in the picture's own pixels."""

    def __init__(self, page):
        self.page = page

    def on_screen(self, point):
        script = """([x, y]) => { const place = new DOMPoint(x, y).matrixTransform(
            document.querySelector(".stage > svg").getScreenCTM()); return [place.x, place.y]; }"""
        return self.page.evaluate(script, [float(value) for value in point])

    def click(self, point):
        self.page.mouse.click(*self.on_screen(point))

    def drag(self, *points, button="left"):
        first, *others = map(self.on_screen, points)
        self.page.mouse.move(*first)
        self.page.mouse.down(button=button)
        for place in others:
            self.page.mouse.move(*place)
        self.page.mouse.up(button=button)

    def swipe(self, *fingers):
        """Each finger is the points where it begins and ends."""
        ends = np.array([[self.on_screen(point) for point in finger] for finger in fingers])  # (fingers, 2, 2)
        session = self.page.context.new_cdp_session(self.page)
        for step, places in enumerate(np.linspace(ends[:, 0], ends[:, 1], 5).tolist()):
            touches = [{"x": x, "y": y, "id": number} for number, (x, y) in enumerate(places)]
            session.send(
                "Input.dispatchTouchEvent", {"type": "touchMove" if step else "touchStart", "touchPoints": touches}
            )
        session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})

    def selected(self):
        left, top, width, height = (
            float(self.page.get_attribute(".editable", key)) for key in ("x", "y", "width", "height")
        )
        return np.array([left, top, left + width, top + height])
