"""The canonical form of a URL: the WHATWG parser, then only rules that keep different pages apart."""

import re
import string
from base64 import urlsafe_b64decode
from collections.abc import Callable, Sequence
from fnmatch import translate
from functools import lru_cache
from operator import itemgetter
from urllib.parse import parse_qs, unquote

from ada_url import join_url, normalize_url

# By name, and not as `utm_*`: UTM and MTM are map grids too, and `utm_zone` chooses what a page shows.
_CAMPAIGN = (
    "source", "medium", "campaign", "term", "content", "id", "name", "cid", "kwd", "keyword", "group", "placement",
    "source_platform", "creative", "creative_format", "marketing_tactic", "campaign_id", "campaignid", "adgroup",
    "reader", "referrer", "social", "social-type", "brand", "channel", "device", "expid", "audience",
)  # fmt: skip
TRACKING = (
    *(f"{prefix}_{name}" for prefix in ("utm", "mtm") for name in _CAMPAIGN),
    "gclid", "gclsrc", "gbraid", "wbraid", "dclid", "gad_source", "gad_campaignid", "srsltid", "_ga", "_gl",
    "msclkid", "msockid", "fbclid", "igshid", "twclid", "ttclid", "li_fat_id", "yclid", "ysclid", "mc_cid", "mc_eid",
    "mkt_tok", "_hsenc", "_hsmi", "__hstc", "__hssc", "__hsfp", "pk_campaign", "pk_kwd", "vero_id",
)  # fmt: skip
# What a site's share button adds. On other sites these names may mean something.
SITE_TRACKING = {
    "instagram.com": ("igsh",),
    "youtube.com": ("si", "feature"),
    "m.youtube.com": ("si", "feature"),
    "music.youtube.com": ("si", "feature"),
    "youtu.be": ("si", "feature"),
    "open.spotify.com": ("si",),
}
_FRAGMENT_TRACKING = ("gsc.tab", "xtor", "Echobox", "_")  # scripts append these; the last is Facebook's `#_=_`

_WEB = re.compile(r"\s*https?://", re.IGNORECASE)
_PARTS = re.compile(r"https?://([^/@]*@)?([^/]*)([^?#]*)\??([^#]*)#?(.*)", re.DOTALL)
# URLs that the parser would hand back as they are. Most are such, and the parser is the slow step.
_PARSED = re.compile(
    r"https?://()((?:(?!xn--)[a-z0-9-]++\.)++(?!xn--)[a-z][a-z0-9-]*+)((?:/(?!\.)[\w.~()+,=:-]*+)*+)"
    r"(?:\?([\w.~+,=&:/-]*+))?()",
    re.ASCII,
)
_WWW = re.compile(r"(?:www\.)+(?=[^.]+\.[^.:]*[a-z])")
_ESCAPE = re.compile(r"%([0-9a-fA-F]{2})?")
_LITERAL = frozenset(string.ascii_letters + string.digits + "-._~!*'()|^")  # mean the same escaped or not
_REDIRECTOR = re.compile(
    r"(?:www\.|cn\.)?(?P<bing>bing)\.com/ck/a"
    r"|(?:www\.)?(?P<google>google)\.(?:com|(?:com?\.)?[a-z]{2})/url"
    r"|(?:html\.|lite\.)?(?P<duckduckgo>duckduckgo)\.com/l"
    r"|(?:r|ri)\.search\.(?P<yahoo>yahoo)\.com/.*"
)
REDIRECTORS = tuple(_REDIRECTOR.groupindex)  # the host of a redirect link has one of these words
_MAY_REDIRECT = re.compile("|".join(REDIRECTORS))
_OPAQUE = re.compile(r"(?:(?:https?:)?//(?:www\.)?google\.[a-z.]+)?/goto\?(?:.*&)?url=")
_MOST_REDIRECTS = 8
_NAME = itemgetter(0)


def is_url(key: str) -> bool:
    return _WEB.match(key) is not None


def is_opaque(link: str) -> bool:
    """Google's `/goto?url=` links hold their target encrypted, so they cannot be unwrapped."""
    return _OPAQUE.match(link) is not None


def absolute(base: str, link: str) -> str:
    try:
        return link if is_url(link) else str(join_url(base, link))
    except ValueError:
        return link


def names(patterns: tuple[str, ...]) -> Callable[[str], object]:
    """Matches parameter names, with `*` as a wildcard."""
    return lru_cache(1 << 12)(re.compile("|".join(map(translate, patterns)), re.IGNORECASE).match)


_TRACKING = names(TRACKING)


def canonical(url: str, dropped: Callable[[str], object] = _TRACKING, sections: bool = False) -> str:
    """The form in which URLs are compared. Anything but a valid http(s) URL comes back as it is.

    Args:
        url: a result's key.
        dropped: says of a parameter's name whether to ignore it.
        sections: whether to keep a place in a page, such as `#part`.
    """
    parts = _split(url)
    if not parts:
        if url[:2] == "//" and target(url) != url:  # DuckDuckGo's redirect links have no scheme
            return canonical(target(url), dropped, sections)
        return url
    user, host, path, query, fragment = parts
    if (query or "/RU=" in path) and _MAY_REDIRECT.search(host):
        user, host, path, query, fragment = _split(target(url)) or parts
    if path[-1:] == "/" and path[-2:] != "//":
        path = path[:-1]
    if query:
        query = _query(query, dropped, SITE_TRACKING.get(host, ()))
    if fragment:
        fragment = _fragment(fragment, dropped, sections)
    return f"https://{user}{host}{path}{query}{fragment}"


def target(link: str) -> str:
    """Where a search engine's redirect link leads, read from the link alone. Any other link is its own target."""
    if "//" not in link or not _MAY_REDIRECT.search(link.lower()):
        return link
    for _ in range(_MOST_REDIRECTS):
        parts = _split("https:" + link if link[:2] == "//" else link)
        if not parts:
            break
        _, host, path, query, _ = parts
        inner = _redirect(host, path, query)
        if not inner or not _split(inner):
            break
        link = inner
    return link


def targets(links: Sequence[str]) -> Sequence[str]:
    joined = "".join(links).lower()
    return list(map(target, links)) if any(engine in joined for engine in REDIRECTORS) else links


def _split(url: str) -> tuple[str, ...] | None:
    """User, host, path, query and fragment."""
    if match := _PARSED.fullmatch(url):
        user, host, path, query, fragment = match.groups("")
    elif is_url(url):
        try:
            parsed = _ESCAPE.sub(_tidy_escape, normalize_url(url.strip()))
        except ValueError:
            return None
        user, host, path, query, fragment = next(_PARTS.finditer(parsed)).groups("")
        host = host.removesuffix(":443")
    else:
        return None
    return user, _without_www(host), path, query, fragment


@lru_cache(1 << 14)
def _without_www(host: str) -> str:
    www = _WWW.match(host)
    return host[www.end() :] if www else host


def _tidy_escape(escape: re.Match[str]) -> str:
    character = chr(int(escape[1] or "25", 16))
    return character if character in _LITERAL else f"%{ord(character):02X}"


def _query(query: str, dropped: Callable[[str], object], dropped_here: Sequence[str]) -> str:
    pairs = [pair.partition("=") for pair in query.replace("%20", "+").split("&") if pair]
    pairs.sort(key=_NAME)  # The sort is stable: the order of one name's values may matter.
    kept = ["".join(pair) for pair in pairs if not (dropped(pair[0]) or pair[0] in dropped_here)]
    return "?" + "&".join(kept) if kept else ""


def _fragment(fragment: str, dropped: Callable[[str], object], sections: bool) -> str:
    """Keeps a route, which may choose what a page shows: `#/inbox`, `#!a`, `#@ann`, `#id=7`."""
    pairs = [pair.partition("=") for pair in fragment.partition(":~:")[0].split("&")]
    kept = ["".join(pair) for pair in pairs if not (pair[1] and (pair[0] in _FRAGMENT_TRACKING or dropped(pair[0])))]
    fragment = "&".join(kept)
    if not fragment.strip("!/"):
        return ""
    is_route = fragment[0] in "!@" or "/" in fragment or "=" in fragment
    return "#" + fragment if is_route or sections else ""


def _redirect(host: str, path: str, query: str) -> str | None:
    match = _REDIRECTOR.fullmatch(host + path.removesuffix("/"))
    if not match:
        return None
    if match.lastgroup == "yahoo":
        return unquote(path.partition("/RU=")[2].partition("/RK=")[0])
    params = {name: values[0] for name, values in parse_qs(query).items()}
    if match.lastgroup == "google":
        return params.get("url") or params.get("q")
    if match.lastgroup == "duckduckgo":
        return params.get("uddg")
    try:
        return urlsafe_b64decode(params.get("u", "").removeprefix("a1") + "==").decode()
    except ValueError:
        return None
