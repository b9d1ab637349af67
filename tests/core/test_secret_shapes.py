"""What is masked, what is not, and what masking must never do. The keys are made up, and built from parts."""

import json
import random
import subprocess
import sys
from pathlib import Path

import pytest

from turnwatch.core import events as ev
from turnwatch.core import secrets
from turnwatch.core.fold import Fold, quotes_are_plain
from turnwatch.core.previews import PREVIEW, both_ends, preview, preview_bytes, same_text
from turnwatch.core.secrets import mask, mask_bytes
from turnwatch.core.view import SessionKey, View
from turnwatch.history.changes import Bookmark, mask_changes, prepare

BODY = "Ab1Cd2Ef3Gh4Ij5Kl6Mn7Op8Qr9St0Uv1Wx2Yz3a"
HEX = "9fce0b1d" * 4
UPPER = "Q2W3E4R5T6Y7U2I3"
WORD = "hunter2x"
LINES = [(BODY[shift:] + "+/" + BODY * 2)[:64] for shift in range(6)] + ["Zm9vYg=="]

PREFIXES = """sk- sk-proj- sk-ant-api03- sk-or-v1- gsk_ xai- pplx- r8_ csk- nvapi- tvly- lsv2_pt_ pcsk_ hf_ AIza
    GOCSPX- ghp_ gho_ ghs_ github_pat_ glpat- glrt- gldt- npm_ pypi-AgE rubygems_ dckr_pat_ sk_live_ sk_test_
    rk_live_ whsec_ shpat_ sq0atp- xoxb- xoxp- xapp-1- dop_v1_ lin_api_ ntn_ sbp_ glsa_ glc_ sntryu_ pul-
    PMAK- ATATT3 tskey-auth- AGE-SECRET-KEY-1 ABSK fm2_ pscale_tkn_ HRKU- ops_eyJ""".split()  # noqa: SIM905
KEYS = [prefix + BODY for prefix in PREFIXES] + [
    "AKIA" + UPPER,
    "ASIA" + UPPER,
    "dapi" + HEX,
    "SK" + HEX,
    "key-" + HEX,
    "re_" + BODY[:8] + "_" + BODY[8:32],
    "pat" + BODY[:14] + "." + HEX * 2,
    "eyJ" + BODY + ".eyJ" + BODY + "." + BODY,
]

# A text, and the secret that goes in it.
MASKED = [("{}", key) for key in KEYS] + [
    ("SG.{}", BODY[:22] + "." + BODY),
    ("hvs.{}", BODY),
    ("ya29.{}", BODY),
    ("dp.pt.{}", BODY),
    ("sha256~{}", BODY),
    ("bot123456789:{}/getMe", "AA" + BODY[:33]),
    ("-{}", "ghp_" + BODY),
    ("${{KEY:-{}}}", "sk-" + BODY),
    ("a%3D{}", "gsk_" + BODY),
    ("tool --pass {} --verbose", WORD),
    ("tool --password {}", "swordfish"),
    ("tool --password='{}'", "a&b;c$d"),
    ("tool --token {} run", BODY),
    ("tool --api-key   {}", HEX),
    ("tool --client-secret {}", BODY),
    ("keytool -storepass {}", "changeit"),
    ('["tool", "--token", "{}"]', BODY),
    ("curl --user admin:{} https://example.com", WORD),
    ("curl -u 'me@example.com:{}' https://example.com", WORD),
    ("mysql -u root -p{} shop", WORD),
    ("sshpass -p {} ssh box", WORD),
    ("docker login -u me -p {} example.com", WORD),
    ('client_secret    = "{}"', BODY),
    ("client_secret\t=\t{}", BODY),
    ("SMTP_PASS={}", WORD),
    ("PGPASSWORD={} psql", "swordfish"),
    ("MYSQL_PWD={}", WORD),
    ("DB_PASSWORD={}", "12345678"),
    ("DB_PASSWORD={}", "pä$$wörd1"),
    ("SECRET_KEY_BASE={}", HEX),
    ("SOME_VENDOR_KEY={}", HEX),
    ("API_KEY_2={}", HEX),
    ("password_confirmation={}", WORD),
    ("api key: {}", HEX),
    ("pass: {}", WORD),
    ("**Password:** {}", WORD),
    ("Password: {}", "OpenSesameNow"),
    ("password='{}'", "$ecr3t-word"),
    ("password='{}'", "p@ss w0rd!#"),
    ("TOKEN={}", "-" + BODY),
    ("client_secret = {}", "abcdefghijkl"),
    ("{}", "gsk_" + "AbCdEfGh" * 6),
    ("password:    {}\nuser: me", "swordfish"),
    ('password = "{}"', "correct horse battery staple"),
    ('password: str = "{}"', WORD),
    ('token := "{}"', BODY),
    ("'secret' => '{}'", BODY),
    ('os.environ["API_KEY"] = "{}"', HEX),
    ("define('DB_PASSWORD', '{}');", WORD),
    ('{{"accessToken" : "{}"}}', BODY),
    ('{{"auth": "{}"}}', BODY + "=="),
    ("- name: DB_PASSWORD\n  value: {}", WORD),
    ("client-key-data: {}", BODY * 30),
    ("<password>{}</password>", WORD),
    ("//example.com/:_authToken={}", HEX),
    ("Server=db;Pwd={};Database=shop", WORD),
    ("AccountName=a;AccountKey={};EndpointSuffix=x", BODY + "/+=="),
    ("aws configure set aws_secret_access_key {}", BODY[:13] + "/" + BODY[14:]),
    ("machine example.com login me password {}", WORD),
    ("the password is {}.", WORD),
    ("X-Api-Key: {}", HEX),
    ("Authorization: Basic {}", "dXNlcjpwYXNz"),
    ("Authorization: Token {}", HEX),
    ("Authorization: ApiKey {}", BODY + "=="),
    ("Authorization: SSWS {}", BODY),
    ("Proxy-Authorization:   Negotiate {}", BODY),
    ("authorization: {}", BODY),
    ("Authorization: {} next", HEX[2:22]),
    ('{{"Authorization": "Bot {}"}}', BODY + "." + BODY),
    ('Authorization: Digest username="me", response="{}"', HEX),
    ("Authorization: AWS4-HMAC-SHA256 SignedHeaders=host, Signature={}", HEX * 2),
    ("Cookie: theme=dark; session={}; lang=en", HEX),
    ("redis://:{}@cache:6379", WORD),
    ("amqp://me@example.com:{}@queue/", "p@ss%2Fw0rd"),
    ("https://{}@example.com/repo.git", HEX),
    ("https://example.com/?key={}&page=2", HEX),
    ("https://example.com/?access_token={}&page=2", BODY),
    ("https://hooks.slack.com/services/{}", "T01/B02/" + BODY),
]

KEPT = [
    "commit " + HEX + "9fce0b1d",
    "sha256:" + HEX * 2,
    "max_tokens = 4096",
    "token_count: 120000",
    "max_token=100000000",
    "password is required",
    "password: required",
    "Password: must have a digit",
    "invalid token: signature is wrong",
    "--- PASS: TestLogin2FA (0.01s)",
    "PASS src/login2.test.ts",
    "PASS=12 FAIL=0 tests_pass=1200",
    "bypass=anything1",
    "first pass: compile",
    "**All checks pass:** `lint`",
    f"token_id={HEX} key_id={HEX}",
    "Auth{Password: newPassword, Token: raw.Token}",
    "password: string;",
    "token = get_token()",
    "token = self.access_token",
    "Client(api_key=api_key, token=tokens[0])",
    "apiKey: process.env.API_KEY,",
    "password: SecretStr",
    "TOKEN=$GITHUB_TOKEN PASSWORD=${DB_PASSWORD} SECRET=$(cat file)",
    "token: ${{ secrets.TOKEN }}",
    "--token <your token>",
    "--password-stdin registry1",
    "--no-password database1",
    "--ask-pass playbook1.yml",
    "the --password option",
    "PWD=/home/me/work2",
    "private_key: ~/.ssh/id_ed25519",
    "auth: https://example.com/v2",
    "credentials: 'same-origin'",
    "author: someone123",
    "next_page_token=" + BODY,
    "cache_key = build-linux-2024-v3-release",
    "Authorization: Bearer $TOKEN",
    "Authorization: header is missing",
    "authorization = request.headers.get('x')",
    "docker run -u 1000:1000 --user node:node -p 8080:80 mysql",
    "mkdir -p build/out && git push -u origin main:main",
    "date -u +%H:%M:%S",
    "ssh://git@example.com:22/repo",
    "postgres://me:${PASSWORD}@db/shop",
    "sk_buff_allocation_failure_count re_compile_pattern_cached npm_config_registry_address",
    "-----BEGIN PUBLIC KEY-----\n" + LINES[0],
    f'{{"key":"msg_{BODY}","call":"toolu_{BODY}","id":"call_{BODY}","session":"ses_{BODY}"}}',
    '{"token":12345678901234567890,"password":1234567,"secret":false,"authorization":1234567}',
]


def encodings(text):
    """As text, in JSON as each kind of encoder writes it, and in JSON within JSON; with the way back."""
    yield text, str
    yield json.dumps(text), json.loads
    yield json.dumps(text, ensure_ascii=False), json.loads
    yield json.dumps(json.dumps(text)), lambda twice: json.loads(json.loads(twice))


@pytest.mark.parametrize(("shape", "secret"), MASKED)
def test_the_secret_is_masked_and_nothing_else(shape, secret):
    for around in ("{}", "before\n{}\nafter"):
        for encoded, decode in encodings(around.format(shape.format(secret))):
            masked = mask(encoded)
            assert decode(masked) == around.format(shape.format("[masked]"))
            assert mask(masked) == masked


@pytest.mark.parametrize("text", KEPT)
def test_other_text_is_kept(text):
    for encoded, _ in encodings(text):
        assert mask(encoded) == encoded


def pem(line="{1}\n", kind="RSA PRIVATE KEY", headers=(), body=LINES):
    lines = [f"-----BEGIN {kind}-----", *headers, *body, f"-----END {kind}-----"]
    return "".join(line.format(number, text) for number, text in enumerate(lines, 8))


@pytest.mark.parametrize(
    "block",
    [
        *map(pem, ["{1}\n", "{1}\r\n", "{1} ", "{:6}\t{}\n", "{:6}→{}\n", "{}: {}\n", "{:05}| {}\n"]),
        *map(pem, ["L{}: {}\n", "    {1}\n", "+{1}\n", "-{1}\n", "keys/id.pem:{}:{}\n", '"{1}\\n" +\n']),
        pem(kind="OPENSSH PRIVATE KEY"),
        pem(kind="PGP PRIVATE KEY BLOCK", headers=["Version: 2", ""], body=[*LINES, "=Zm9v"]),
        pem(headers=["Proc-Type: 4,ENCRYPTED", "DEK-Info: AES-128-CBC," + HEX, ""]),
    ],
)
def test_a_private_key_is_masked_however_it_is_listed(block):
    for encoded, decode in encodings(block + "reboot"):
        masked = decode(mask(encoded))
        assert not any(line[:6] in masked or line[-8:] in masked for line in LINES)
        assert "-----END" in masked and masked.endswith("reboot") and mask(masked) == masked


@pytest.mark.parametrize("rest", [" rm x", ";reboot", "&&reboot", "|sh", ">x", "\nreboot", "$(id)", "`id`"])
@pytest.mark.parametrize(
    "start",
    [
        "TOKEN=" + BODY,
        "TOKEN=MYSECRET",
        "PASSWORD='" + WORD,
        "tool --pass " + WORD,
        "curl -u me:" + WORD,
        "curl -H Authorization:" + BODY,
        "curl -H Cookie:a=" + BODY,
        "echo sk-" + BODY,
        "curl https://me:" + WORD,
        "echo -----BEGIN " + "PRIVATE KEY-----" + LINES[0],
        "PASSWORD=",
        "grep 'password='",
    ],
)
def test_masking_never_hides_the_rest_of_a_command(start, rest):
    for end in ("", "@host 'quoted'"):
        assert mask(start + rest + end).endswith(rest + end)


def test_a_substitution_in_a_quoted_value_stays():
    assert mask(f'PASSWORD="{WORD}$(reboot)"') == 'PASSWORD="[masked]$(reboot)"'


@pytest.mark.parametrize("separators", [(",", ":"), (", ", ": ")])
@pytest.mark.parametrize(
    "text", [shape.partition("{}")[0] for shape, _ in MASKED[len(KEYS) :]] + [pem()[:31]]
)
def test_a_text_that_ends_in_a_label_leaves_what_follows_it_in_json(text, separators):
    for end in (text, text.rstrip(" =:'\"")):
        for key in ("timeout", BODY):
            encoded = json.dumps({"summary": end, key: "call_" + BODY}, separators=separators)
            assert json.loads(mask(encoded))[key] == "call_" + BODY


def outline(value):
    if isinstance(value, dict):
        return [outline(inner) for inner in value.values()]
    return [outline(inner) for inner in value] if isinstance(value, list) else isinstance(value, str) or value


def test_any_mixture_stays_json_and_is_masked_at_once():
    choose = random.Random(1)
    pieces = [part for shape, secret in MASKED[len(KEYS) - 9 :] for part in (*shape.split("{}"), secret[:50])]
    pieces += [pem("{}\t{}\n", body=LINES[:1])[:n] for n in (34, 101)] + [*":=\"'\\ \n\t\b\f\x1b,;é/"] * 6
    for _ in range(4000):
        one, two, three = ("".join(choose.choices(pieces, k=choose.randint(1, 5))) for _ in range(3))
        record = {one: two, "all": [one, three, 12345678901234567890], f"{three} ": 1.5e-20, f"{two}  ": None}
        encoded = json.dumps(record, ensure_ascii=choose.random() < 0.5, separators=(",", ":"))
        masked = mask(encoded)
        assert outline(json.loads(masked, object_pairs_hook=lambda pairs: [v for _, v in pairs])) == outline(
            record
        )
        assert mask(masked) == masked, encoded
        assert mask(mask(one)) == mask(one), one


@pytest.mark.parametrize(("shape", "secret"), MASKED)
def test_no_cut_keeps_a_piece_of_a_secret(shape, secret):
    filler = "some words " * 40
    text = f"{filler}{shape.format(secret)}\n{filler}"
    masked = mask(text)
    for cut in range(len(filler), min(len(text) - len(filler), len(filler) + 150) + 2):
        assert preview(text, cut) == masked[:cut]
        assert preview_bytes(text.encode(), cut) == mask_bytes(text.encode())[:cut]
    longer = filler * 9 + text
    for cut in range(len(filler), len(text) - len(filler) + 5, 3):
        assert masked.endswith(both_ends(longer, 2 * cut).partition("…\n")[2][-len(masked) :])


@pytest.mark.parametrize(("shape", "secret"), MASKED)
def test_a_batch_that_is_searched_at_once_stores_no_piece_of_a_secret(shape, secret):
    texts = [f"{'é' * length} {shape.format(secret)}\nand so on" for length in range(0, PREVIEW + 1, 3)]
    harmless = [ev.Reply("s", 1, text) for text in ("tests pass →", "see https://a.example/b", "token:")]
    assert quotes_are_plain(harmless)
    fold = Fold(View(SessionKey("", "native", "s"), "record"))
    for number, text in enumerate(texts):
        call = str(number)
        for event in (
            ev.Reply("s", 1, text),
            ev.CallStarted("s", 1, call, "", text),
            ev.CallEnded("s", 1, call, "ok", text),
        ):
            fold.plain = quotes_are_plain([*harmless, event, *harmless])
            fold.apply(event)
    change = prepare(0, Bookmark("s"), {"s": fold}, {})
    mask_changes([change])
    (rows,) = change.views
    stored = [event for *_, run in rows.runs for _, event in json.loads(run)]
    for (reply, started, ended), text in zip(zip(*[iter(stored)] * 3, strict=True), texts, strict=True):
        for kept in (reply["text"], started["summary"], ended["output"]):
            assert mask(text).startswith(kept.removesuffix("[masked]"))  # a cut word may look like a secret


def test_a_cut_in_a_long_listed_key_keeps_none_of_it():
    text = "out\n" * 2000 + pem("{:6}→{}\n", body=LINES[:6] * 17) + "exit 1"
    kept = [mask(preview(text[8000:], cut)) for cut in range(30, 400)] + [both_ends(text, 1000)]
    assert not any(line[:4] in piece for line in LINES for piece in kept)
    assert kept[-1].endswith("exit 1")


def test_what_masking_brings_into_view_is_masked_too():
    text = f"sk-{BODY} " * 200
    assert preview(text) == ("[masked] " * 200)[:200]
    assert BODY[-6:] not in both_ends(text, 1000) and BODY[:6] not in both_ends(text, 1000)


def test_a_text_is_the_same_as_its_masked_preview():
    for padding in range(0, 220, 7):
        text = "x " * (padding // 2) + f"use sk-{BODY * 4} and go on " * 3
        assert same_text(text, mask(preview(text))) and same_text(mask(text), text)


def test_the_standard_library_is_enough():
    program = "import sys; sys.path[:0] = sys.argv[1:]; from turnwatch.core.secrets import mask; print(mask(input()))"
    command = [sys.executable, "-I", "-S", "-c", program, Path(secrets.__file__).parents[2]]
    assert subprocess.check_output(command, input=f"SMTP_PASS={WORD}", text=True) == "SMTP_PASS=[masked]\n"
