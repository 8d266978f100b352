"""The headers that browsers send, which differ from one visitor to the next."""

import random

_PLATFORMS = ["X11; Linux x86_64", "Windows NT 10.0; Win64; x64", "Macintosh", "Linux; Android 10"]
_LANGUAGES = ["en-US,en;q=0.9", "en-GB,en;q=0.5", "de-DE,de;q=0.9,en;q=0.8", "ja", "pt-BR,pt;q=0.9"]
_ACCEPTS = [
    "text/html,application/xhtml+xml,application/xml;q=0.9,image/avif,image/webp,image/apng,"
    "*/*;q=0.8,application/signed-exchange;v=b3;q=0.7",
    "text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8",
]


def browser_headers(dice: random.Random) -> dict[str, str]:
    version, platform = dice.randrange(120, 141), dice.choice(_PLATFORMS)
    return {
        "Connection": "keep-alive",
        "sec-ch-ua": f'"Chromium";v="{version}", "Not=A?Brand";v="24"',
        "sec-ch-ua-mobile": "?0",
        "Upgrade-Insecure-Requests": "1",
        "User-Agent": f"Mozilla/5.0 ({platform}) AppleWebKit/537.36 (KHTML, like Gecko) "
        f"Chrome/{version}.0.0.0 Safari/537.36",
        "Accept": dice.choice(_ACCEPTS),
        "Sec-Fetch-Site": "cross-site",
        "Sec-Fetch-Mode": "navigate",
        "Sec-Fetch-Dest": "document",
        "Referer": f"https://search.example/?q={dice.randbytes(8).hex()}",
        "accept-encoding": dice.choice(["gzip, deflate, br, zstd", "gzip, deflate, br"]),
        "Accept-Language": dice.choice(_LANGUAGES),
        "Cookie": f"theme=dark; visitor={dice.randbytes(16).hex()}",
        "X-Forwarded-For": f"198.51.100.{dice.randrange(256)}",
    }
