"""Made-up secrets of every shape that relay knows, and a search of all files for them."""

import string
from pathlib import Path
from typing import NamedTuple

LETTERS_AND_DIGITS = string.ascii_letters + string.digits
TOKEN_PREFIXES = """
    sk- sk-proj- sk-ant-api03- sk-or-v1- ek_ AIza csk- gsk_ xai- pplx- nvapi- hf_ r8_ fw_ tgp_v1_
    tvly- lsv2_pt_ ghp_ gho_ ghs_ ghu_ ghr_ github_pat_ glpat- npm_ pypi- sk_live_ rk_live_ sk_test_
    whsec_ xoxb- xoxp- xapp- GOCSPX- dop_v1_ shpat_ ya29.
""".split()  # noqa: SIM905


class Secret(NamedTuple):
    text: str
    """As it would stand in a prompt."""
    core: str
    """The random part, which no file may hold."""


def every_secret(chance):
    def random(length, alphabet=LETTERS_AND_DIGITS):
        return "".join(chance.choices(alphabet, k=length))

    def secret(form, length=40, alphabet=LETTERS_AND_DIGITS):
        core = random(length, alphabet)
        return Secret(form.format(core), core)

    capitals = string.ascii_uppercase + string.digits
    label = "RSA PRIVATE KEY-----"
    return [
        *(secret(prefix + "{}") for prefix in TOKEN_PREFIXES),
        secret("AKIA{}", 16, capitals),
        secret("ASIA{}", 16, capitals),
        secret(f"SG.{random(22)}.{{}}", 43),
        secret(f"eyJ{random(17)}.eyJ{random(30)}.{{}}"),
        secret("bot7312345678:AA{}", 33),
        secret("https://hooks.slack.com/services/T0123/B0456/{}", 24),
        secret("https://discord.com/api/webhooks/12345/{}", 68),
        secret("Authorization: Bearer {}"),
        secret("Authorization: Basic {}", 24),
        secret("AccountName=shop;AccountKey={}==", 86),
        secret("aws_secret_access_key = {}"),
        secret('AWS_SECRET_ACCESS_KEY="{}"'),
        secret('"SecretAccessKey": "{}"'),
        secret('"SessionToken": "{}"', 120),
        secret('{{"Authorization": "Basic {}"}}', 24),
        secret("postgres://shop:{}@db.example/orders", 14),
        secret(f"-----BEGIN {label}\n{random(64)}\n{{}}\n-----END {label}", 64),
    ]


def files_that_hold(secrets, *folders, apart_from=()):
    """Name each file that has twelve characters in a row of a secret, with that secret."""
    paths = (path for folder in folders for path in Path(folder).rglob("*") if path.is_file())
    contents = {path: path.read_bytes() for path in paths if path.name not in apart_from}
    return [
        (str(path), secret.text)
        for path, content in contents.items()
        for secret in secrets
        if any(piece.encode() in content for piece in (secret.core[:12], secret.core[-12:]))
    ]
