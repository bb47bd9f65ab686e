"""The users that docs/connections.md tells people to make."""

import re
from pathlib import Path
from urllib.parse import quote

PASSWORD = "s3cret/@#&"
QUOTED = quote(PASSWORD, safe="")
_MANUAL = (Path(__file__).parents[2] / "docs" / "connections.md").read_text().replace("PASSWORD", PASSWORD)
_RULES = [rules.split() for rules in re.findall(r"^ACL SETUSER (.*)", _MANUAL, re.MULTILINE)]


def add_users(server, names=("reader", "writer")):
    for rules in _RULES:
        if rules[0] in names:
            server.client.execute_command("ACL", "SETUSER", *rules)
