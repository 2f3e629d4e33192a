"""What a browser shows behind its prompt for credentials, since it lets a server put no words in the prompt."""

from starlette.requests import Request

# The script needs credentials too, so loading it opens the prompt. It then loads the search page.
HINT = b"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<title>Sign in to reranker</title>
<link rel="icon" href="data:,">
<script src="ui.sign-in.js" defer></script>
<svg width="1" height="260" aria-hidden="true"><!-- room for the prompt --></svg>
<h1>Sign in</h1>
<p>Give any user name, and the wrapper's token (RERANKER_TOKEN) as the password.
<p>If the wrapper forwards credentials, give your own user name and password for the cluster.
<p><a href="">Ask me again</a>
</html>
"""


def needs_hint(request: Request) -> bool:
    """Whether a browser is opening the page with no credentials."""
    is_page = request.scope["path"].rstrip("/").endswith("/ui")
    return is_page and "text/html" in request.headers.get("accept", "") and "authorization" not in request.headers
