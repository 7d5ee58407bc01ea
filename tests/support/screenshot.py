"""Takes the manual's picture of the console during `lb demo`: `python -m tests.support.screenshot docs/console.png`"""

import re
import subprocess
import sys

from tests.support.browser import open_browser
from tests.support.process import LB

_WELL_DRAINED = """() => document.querySelector(".card-head .badge")?.textContent === "Draining"
    && Number(document.querySelector("figcaption .depth b").textContent.replaceAll(",", "")) < 130_000"""


def main(path: str) -> None:
    command = [*LB, "demo"]
    with open_browser() as browser, subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as demo:
        try:
            address = next(found[0] for line in demo.stdout if (found := re.search(r"http://\S+", line)))
            page = browser.new_page(viewport={"width": 1200, "height": 600}, device_scale_factor=1.4)
            page.goto(address)
            while not page.evaluate(_WELL_DRAINED):
                if demo.poll() is not None:
                    raise SystemExit("the demo ended before its backlog was seen to drain")
                page.wait_for_timeout(500)
            page.screenshot(path=path, full_page=True)
        finally:
            demo.terminate()


if __name__ == "__main__":
    main(sys.argv[1])
