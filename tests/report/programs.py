"""The programs that show a report to its reader. CI has them all."""

import html
import json
import os
import re
import shutil
import subprocess

import pytest

_BROWSERS = "chromium", "google-chrome", "chromium-browser"
_OFFLINE = [
    "--headless",
    "--no-sandbox",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND",
]
_HARNESS = """<!doctype html><meta charset="utf-8">{frames}<pre id="out"></pre>
<script>
addEventListener("load", () => {{
  const frames = [...document.querySelectorAll("iframe")];
  const values = frames.map(frame => ({function})(frame.contentDocument));
  frames.forEach(frame => frame.remove());
  out.textContent = JSON.stringify(values);
}});
</script>"""


def program(*names, remedy):
    found = next(filter(None, map(shutil.which, names)), None)
    if not found:
        stop = (
            pytest.fail if os.environ.get("JAXBREAK_REQUIRE_VIEWERS") else pytest.skip
        )
        stop(f"needs {names[0]}: {remedy}")
    return found


def in_browser(page, function, widths, scratch):
    """What a JavaScript function of the page's document returns, at each width.

    The page is in frames, since a window cannot be as narrow as a phone.
    """
    browser = program(*_BROWSERS, remedy="apt-get install chromium")
    source = html.escape(page.read_text(encoding="utf-8"))
    frames = "".join(
        f'<iframe width="{width}" height="800" srcdoc="{source}"></iframe>'
        for width in widths
    )
    harness = scratch / "harness.html"
    harness.write_text(_HARNESS.format(frames=frames, function=function), "utf-8")
    profile = f"--user-data-dir={scratch / 'profile'}"
    done = subprocess.run(
        [browser, *_OFFLINE, profile, "--dump-dom", harness.as_uri()],
        capture_output=True,
        encoding="utf-8",
        timeout=200,
    )
    found = re.search(r'<pre id="out">(.+?)</pre>', done.stdout)
    assert found, done.stderr
    return json.loads(html.unescape(found[1]))
