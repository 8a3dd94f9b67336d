"""browse.py ADDRESS UI_FOLDER: opens an address in headless Chromium, and prints the tracks that the Perfetto UI shows.

The browser reaches only the server that the address names. The files in UI_FOLDER stand in for ui.perfetto.dev.
"""

import json
import re
import sys
from pathlib import Path
from urllib.parse import urlsplit

from playwright.sync_api import Route, sync_playwright

HOSTED = "https://ui.perfetto.dev"
address, ui = sys.argv[1], Path(sys.argv[2])
server = re.findall(r"http://127\.0\.0\.1:\d+/", address)[0]


def guard(route: Route) -> None:
    file = ui / (urlsplit(route.request.url).path[1:] or "index.html")
    if route.request.url.startswith(server):
        route.continue_()
    elif route.request.url.startswith(HOSTED + "/") and file.is_file():
        route.fulfill(path=file)
    else:
        route.abort()


with sync_playwright() as playwright:
    flags = ["--disable-gpu", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    browser = playwright.chromium.launch(executable_path="/usr/bin/chromium", args=flags)
    context = browser.new_context(service_workers="block", permissions=["local-network-access"])
    context.route("**/*", guard)
    context.route_web_socket("**/*", lambda socket: socket.close())
    page = context.new_page()
    page.set_default_timeout(180_000)
    page.goto(address)
    page.wait_for_selector(".pf-track")
    page.wait_for_function("() => window.app?.trace?.workspace?.flatTracks.length")
    tracks = page.evaluate("app.trace.workspace.flatTracks.map(track => track.fullPath.join(' > '))")
    print(json.dumps({"tracks": tracks, "shown": page.locator(".pf-track").all_inner_texts()}))
    browser.close()
