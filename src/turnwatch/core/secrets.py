"""Masking keys, tokens and passwords. docs/secrets.md lists the shapes.

No pattern takes a quote or half an escape into a secret, so JSON text can be masked whole and stays valid.
Everything that is stored passes through here, and most patterns search slowly. So two quick scans pick the
few places worth a look, and patterns are compiled and tried only there.

The Claude Code hook imports this file: it must need only the standard library.
"""

import functools
import re
from collections.abc import Callable, Sequence

MASK = b"[masked]"
MASKED_WORDS = MASK * 2  # for a secret that is more than one plain word to a shell, so may be a command
_SHELL_SYNTAX = rb"[\s;&|<>#]|\\[nrt]"
_MOST_PASSES = 5  # a mask can change how its neighbours read; the bound keeps the time linear

_Spans = Sequence[tuple[int, int]]
_compiled = functools.cache(re.compile)

# Keys that are known by how they begin

# What follows the prefix, and the prefixes. The shorter a prefix, the stricter the rest.
_KEY_SHAPES = {
    rb"[\w-]{16,}": b"""sk-
        glpat- gldt- glrt- glptt- glcbt- glft- glffct- glimt- gloas- glsoat- glagent- GR1348941
        github_pat_ ghp_ gho_ ghs_ ghu_ ghr_ sk_live_ sk_test_ sk_prod_ rk_live_ rk_test_ rk_prod_
        GOCSPX- AGE-SECRET-KEY-1 pypi-AgE HRKU- PMAK- NRAK- sq0atp- sq0csp- FLWSECK""",
    rb"[\w-]{11,}": b"xoxa- xoxb- xoxc- xoxd- xoxe- xoxo- xoxp- xoxr- xoxs- xapp-1-",
    rb"[A-Za-z0-9]{30,}": b"hf_ npm_",
    rb"[\w-]{30,}": b"AIza",
    rb"(?=[\w-]{0,80}?[A-Za-z0-9]{16})(?=[\w-]{0,80}?(?:[0-9]|[A-Za-z]{28}))[\w-]{20,}": b"""
        gsk_ xai- pplx- r8_ csk- nvapi- tvly- lsv2_ pcsk_ tgp_v1_ api_org_ jina_ sk_ e2b_ wandb_v1_
        dop_v1_ doo_v1_ dor_v1_ shpat_ shpca_ shppa_ shpss_ shippo_live_ shippo_test_ duffel_live_
        duffel_test_ lin_api_ ntn_ pnu_ pul- rdme_ rubygems_ sgp_ sntryu_ glsa_ sbp_ sb_secret_ nfp_
        dckr_pat_ dckr_oat_ tskey- xkeysib- xsmtpsib- pscale_tkn_ pscale_pw_ pscale_oauth_ fo1_ fio-u-
        tk-us- CLOJARS_ figd_ bkua_ CCIPAT_ AKCp cmVmd EZAK EZTK p8e- ico- phx_ hvs_""",
    rb"(?=[\w+/=-]{0,80}?[0-9])[\w+/=-]{30,}": b"""
        whsec_ glc_ sntrys_ ops_eyJ ABSK bedrock-api-key- fm1a_ fm1r_ fm2_ ATATT3 ATCTT3 eyJrIjoi""",
    rb"[A-Z0-9]{16,}": b"AKIA",
    rb"[A-Z0-9]{16}\b": b"ASIA ABIA ACCA",
    rb"[A-Za-z0-9]{16,20}\b": b"LTAI",
    rb"[0-9a-f]{32,}\b": b"dapi SK key-",
    rb"[A-Za-z0-9]{8}_[A-Za-z0-9]{24}\b": b"re_",
    rb"[A-Za-z0-9]{14}\.[0-9a-f]{64}\b": b"pat",
    rb"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b": b"pat-na1- pat-eu1-",
    rb"[A-Z0-9]{6}(?:-[A-Z0-9]{5,11}){4,5}\b": b"A3-",
    rb"[A-Z2-7]{55}\b": b"SUA SAA SOA",
    rb"[\w-]{13,}+\.(?:[\w-]{8,}+\.[\w-]*|eyJ[\w-]*)": b"eyJ",  # a JSON web token
}
_KEY_RESTS = {prefix: rest for rest, prefixes in _KEY_SHAPES.items() for prefix in prefixes.split()}
_KEY_STARTS = {prefix[:2] for prefix in _KEY_RESTS}

# Keys whose prefix ends in punctuation, which is kept. Tried at the long word after it.
_KEY_AFTER_PUNCTUATION = rb"""(?x)
      (?<=SG\.) [\w-]{16,}+ \. [\w-]{16,}
    | (?: (?<=hv[sbr]\.) | (?<=ya29\.) | (?<=dp\.[ps][ta]\.) | (?<=\.atlasv1\.) | (?<=dt0c01\.)
        | (?<=sha256~) | (?<=[0-9]Q~) | (?<=[0-9]{8}:)(?=AA[\w-]{30}) ) [\w.~-]{19,} [\w-]"""

_WORD = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_-"
_WORDS_AS_X = bytes(ord("x" if byte in _WORD else " ") for byte in range(256))
KEY_START = 16  # a key is a word of at least this length
_LONG_WORD = b"x" * KEY_START
_HYPHEN = ord("-")
# The end of a JSON escape, a colour or a URL's escape looks like the start of the word after it.
_ESCAPE_END = rb"(?<=\\)(?:[bfnrt]|u[0-9a-fA-F]{4})|(?<=[\[;])[0-9]*[mK]|(?<=%)[0-9A-F]{2}"


@functools.cache
def _key_pattern(start: bytes) -> re.Pattern[bytes]:
    return re.compile(b"|".join(key + rest for key, rest in _KEY_RESTS.items() if key.startswith(start)))


def _key_places(data: bytes, within: int | None = None) -> list[int]:
    """The long words that begin as a key does, or follow what may be part of one."""
    places = []
    find = data[: within and within + KEY_START].translate(_WORDS_AS_X).find
    at = find(_LONG_WORD)
    while at >= 0:
        if data[at : at + 2] in _KEY_STARTS or data[at - 1] in b"\\[;%.~:" or data[at] == _HYPHEN:
            places.append(at)
        end = find(b" ", at + KEY_START)
        at = find(_LONG_WORD, end) if end >= 0 else -1
    return places


def _prefixed_key(data: bytes, at: int) -> _Spans:
    found, before = None, data[at - 1]
    if before in b"\\[;%" and (escape := _compiled(_ESCAPE_END).match(data, at)):
        at = escape.end()
    elif before in b".~:":
        found = _compiled(_KEY_AFTER_PUNCTUATION).match(data, at)
    if data[at : at + 1] == b"-":  # of a removed line in a diff, or of ${NAME:-default}
        at += 1
    start = data[at : at + 2]
    if found or (start in _KEY_STARTS and (found := _key_pattern(start).match(data, at))):
        return [found.span()]
    return ()


def _keys(data: bytes, within: int | None = None) -> list[tuple[int, int]]:
    spans: list[tuple[int, int]] = []
    for at in _key_places(data, within):
        if not spans or at > spans[-1][1]:
            spans += _prefixed_key(data, at)
    return spans


# Values that are known by the name that they are given

_QUOTE = rb"""(?:\\*+["'])"""
_OPENING = rb"""(?:\\*+["'](?![:,]))"""  # not the end of a JSON string
_SPACE = rb"(?:[ \t]|\\++t)"
_NEWLINE = rb"(?:[\r\n]|\\++[rn])"
_NOT_ASCII = rb"[\x80-\xff]|\\++u(?!00[0-7])[0-9a-fA-F]{4}"
# One word of a shell, with nothing that could start another command or end a sentence.
_BARE = rb"(?:[\w+/=~@!#%^*?-]|[.:$]++(?=[\w+/=~@!#%^*?-])|\\++/|" + _NOT_ASCII + rb")"
_QUOTED = rb"(?:[^\x00-\x20\"'`\\$\[]|\$(?![({])|\[(?!masked)|\\++/|" + _NOT_ASCII + rb")"
_JUDGED = 200  # bytes of a value that decide whether it is a secret

_ASSIGNMENT = rb"""(?x)
    (?P<word> (?i: token | secret | key (?:[_-]base | -data)? | pass (?:word|wd|phrase|code)? | pwd | auth
                 | credentials? ) )
    (?P<suffix> _ [A-Za-z0-9_]{1,20}+ )?
    (?P<closed> %(quote)b \]? )?
    (?: (?: ,?+ (?:%(space)b|%(newline)b)*+ %(quote)b? value %(quote)b? (?=[:=])
          | :[ ] &?(?i:str|string) (?=[ ]=) )?
        (?P<before> %(space)b*+ ) (?P<sign> := | =>(?=[ \\"']) | \?= | =(?![=~]) | :(?![:=]) | >(?=[^<\s]{1,200}</) )
        (?:\*\*(?=[ ]))? (?P<after> %(space)b*+ ) (?P<newline> %(newline)b++ %(space)b*+ )?
      | (?P<comma> ,[ ]? ) (?=%(quote)b)
      | [ ]++ (?P<is> is:?[ ] )? )
    (?P<quote> %(quote)b | ` )? (?= [\w+/~@!#%%^.$] | (?<=[="'])-\w )
""" % {b"quote": _QUOTE, b"space": _SPACE, b"newline": _NEWLINE}
_PASSWORD_NAME = (
    rb"(?i)(?:pass(?:word|wd|phrase|code)|pwd|[_.-]pass|(?-i:[a-z]Pass)|(?:db|ssh|store|key|require)pass)$"
)
_SECRET_NAME = rb"""(?x) (?i: token | secret | credentials? | (?<![a-z])auth | key[_-]base | key-data
    | (?:api|access|secret|private|signing|encryption|master|account|license|subscription|auth|app|client
        |service|admin|shared)[ _.-]?key ) $"""
_VAGUE_NAME = rb"\w[_-](?i:key)$|[?&]key$|\bpass$"  # a secret's only if the value looks like one
_NO_SECRET_NAME = rb"(?i)(?:^|[_.-])(?:no|ask|with|show|use|skip|has|is|max|per|next|page|public)[_-]?[a-z]+$"
_NO_SECRET_SUFFIX = (
    rb"(?i).*_(?:ids?|uuid|name|path|file|dir|url|uri|arn|ref|hash|sha\d*|digest|type|at|version)$"
)
_NO_SECRET_VALUE = rb"""(?x)
      \$[A-Z_{(] | \$[^0-9]+$ | \$[0-9]$ | %[\w(] .* [%)] s? $ | [a-z]+:// | [xX*.#]+$            # stands for one
    | (?:~|\.\.?)/ | /(?: [^A-Z]*$ | [^0-9]*$ | .*[._-] )                             # a path
    | (?i: true|false|null|none|nil|undefined|infinity|string|str|bool|boolean|bytes|text|required|optional
         |missing|invalid|incorrect|expired|denied|failed|changed|unknown|empty|hidden|redacted|enabled
         |disabled|include|same-origin|password|token|secret|value|flag|option|argument|prompt|instead
         |permission|authentication|command|unset|write|read ) $"""
_RANDOM = rb"(?=.*[0-9])(?=.*[A-Za-z])(?!(?:[A-Za-z]+[0-9]{0,3}[_./-])+[A-Za-z]*[0-9]{0,3}$)"
_IDENTIFIER = rb"[A-Za-z_]+(?:(?:[_.]|::|\?\.)[A-Za-z_]+[0-9]{0,3})+!?$|[A-Za-z][a-z]+(?:[A-Z][a-z]+|ID)+$"
_NUMBER = rb"[0-9.]+(?:[eE][+-]?[0-9]+)?$"
_PHRASE = rb"\w[\w!.,@#%*?-]{0,30}+(?: \w[\w!.,@#%*?-]{0,30}+){1,11}"


def _is(pattern: bytes, text: bytes) -> bool:
    return _compiled(pattern).match(text) is not None


def _has(pattern: bytes, text: bytes) -> bool:
    return _compiled(pattern).search(text) is not None


def _assigned(data: bytes, at: int) -> _Spans:
    """`NAME=value`, `"name": "value"`, `--name value` and the like. `at` is the last word of the name."""
    form = _compiled(_ASSIGNMENT).match(data, at)
    if not form or _compiled(_JSON_KEY).match(data, form.end()):  # `_labelled` would drop it, after more work
        return ()
    lead = data[max(at - 60, 0) : at]
    outside = lead.rstrip(_WORD + b".")
    name = lead[len(outside) + outside.endswith(b"\\") :] + form["word"]
    quote, start = form["quote"], form.end()
    if not (form["sign"] or name.startswith(b"-") or _compiled(rb"\S{0,40}[0-9]").match(data, start)):
        return ()  # prose, which is the usual case
    if quote and not form["closed"] and outside.endswith(quote):
        return ()  # the quote closes the name, as in grep 'password='
    if outside.endswith(b"=") and not form["sign"] and not name.startswith(b"--"):
        return ()  # the name is itself a value, and a command may follow
    is_password = _has(_PASSWORD_NAME, name) or (
        name.lower() == b"pass" and (form["sign"] == b"=" or bool(form["sign"] and quote and quote != b"`"))
    )
    is_named = is_password or _has(_SECRET_NAME, outside[-4:] + name if name.lower() == b"key" else name)
    if not (is_named or (form["sign"] and _has(_VAGUE_NAME, outside[-1:] + name))) or _has(
        _NO_SECRET_NAME, name
    ):
        return ()
    if form["suffix"] and (not form["sign"] or _is(_NO_SECRET_SUFFIX, form["suffix"])):
        return ()
    quoted = quote and _quoted_value(quote, is_password).match(data, start)
    if not (found := quoted or _compiled(_BARE + b"++").match(data, start, start + _JUDGED)):
        return ()
    value, following = found[0], data[found.end() : found.end() + 3]
    if _is(_NO_SECRET_VALUE, value) or following == b"://":
        return ()
    if not quoted and form["sign"] != b">" and _is(rb"[(]" if _is(_RANDOM, value) else rb"[(\[<]", following):
        return ()  # code
    if form["suffix"] or not is_named:
        shape = rb".{8}" if form["word"].lower().startswith(b"pass") else rb"[A-Za-z0-9+/=]{20,}$"
        is_secret = _is(_RANDOM + (rb".{20}|" + _RANDOM if name.isupper() else b"") + shape, value)
    else:
        is_secret = _is_secret(name, form, value, following, is_password)
    return [(quoted or _compiled(_BARE + b"++").match(data, start) or found).span()] if is_secret else ()


def _quoted_value(quote: bytes, with_spaces: bool) -> re.Pattern[bytes]:
    value = b"%b{1,%d}+" % (_QUOTED, _JUDGED) + (b"|" + _PHRASE if with_spaces else b"")
    return _compiled(rb"(?:%b)(?=%b(?![\w$]))" % (value, re.escape(quote)))


def _is_secret(name: bytes, form: re.Match[bytes], value: bytes, following: bytes, is_password: bool) -> bool:
    """The less its form sets a value apart from prose and code, the more random it must look."""
    is_random, is_quoted, sign = _is(_RANDOM, value), bool(form["quote"]), form["sign"]
    is_tight = sign == b"=" and not form["before"]
    is_flag = _is(rb"--|-[a-z]+$", name) and not form["is"] and bool(form["closed"] or not form["comma"])
    if form["newline"] or (is_tight and form["after"] and not is_quoted):  # it may be the next command
        return is_random and _is(rb"[\w+-]{16,}=*$", value)
    if not (sign or is_flag):
        shape = rb"[^/.=]{8,}$" if is_password else rb"[\w+/-]{20,}=*$"
        return is_random and _is(shape, value) and (name.isupper() or not form["comma"])
    if len(value) < (4 if is_password else 6 if is_random else 8):
        return False
    if _is(_NUMBER, value):
        is_count = name.lower().endswith(b"pass") and len(value) < 6
        is_json = form["closed"] and not is_quoted
        return not is_json and (len(value) >= 16 or (is_password and not is_count))
    if is_random or is_quoted or is_flag or (name.isupper() and (is_tight or sign != b"=")):
        return True
    if _is(_IDENTIFIER, value) and (
        not is_password or _has(rb"\.|Str(?:ing)?$", value) or _is(rb"[,;)}]", following)
    ):
        return False
    is_prose = _is(rb" \w", following)
    return is_tight or len(value) >= 20 or (len(value) >= (6 if is_password else 12) and not is_prose)


# Private keys

_PEM_GAP = rb"""
    (?: [\s:|>\#*,.-] | \+(?![\w+/]) | \\++[nrt] | \\*+["'] | \xe2\x86\x92 | \xe2\x94\x82 | \\++u2192
      | L?[0-9]{1,7}+(?![A-Za-z+/=0-9])                  # a line's number
      | [\w/-]{1,80}+\.[\w./]{1,40}+[:-]                 # a file's name, from grep
      | (?:Proc-Type|DEK-Info|Version|Comment):[ ][\w ,.-]{1,80}+ ){0,200}+"""
_PEM_LINE = rb"""(?x) %(gap)b (?! (?:null|true|false|[0-9.eE+]++) [\s,}\]] )
    (?: (?P<full> (?=[a-z0-9+/]{0,64}[A-Z]) %(base64)b{16,}+ )
      | (?P<last> %(base64)b{1,15}+ ) (?= %(gap)b (?: (?<=-----)END | =\w{4} ) ) )
""" % {b"gap": _PEM_GAP, b"base64": rb"(?:[A-Za-z0-9+/=]|\\++/)"}


def _private_key(data: bytes, at: int) -> _Spans:
    """The lines of a PEM block, whatever an editor, a diff or a program's source puts between them."""
    header = _compiled(rb"(?<=PRIVATE )KEY(?: BLOCK)?-----").match(data, at)
    if not header or b"BEGIN" not in data[max(at - 30, 0) : at]:
        return ()
    spans: list[tuple[int, int]] = []
    end = header.end()
    while (line := _compiled(_PEM_LINE).match(data, end)) and (spans or line["full"]):
        start, end = line.span(line.lastindex or 0)
        if spans and not _compiled(rb"""["'>|]""").search(data, line.start(), start):
            start = spans.pop()[0]
        spans.append((start, end))
    return spans


def _key(data: bytes, at: int) -> _Spans:
    return _private_key(data, at) or _assigned(data, at)


# Headers, addresses and the options of particular programs


def _group_of(pattern: bytes) -> Callable[[bytes, int], _Spans]:
    """For a pattern whose last group is the secret."""

    def spans(data: bytes, at: int) -> _Spans:
        found = _compiled(pattern).match(data, at)
        return [found.span(found.lastindex or 0)] if found else ()

    return spans


_OPTION_VALUE = _OPENING + rb"?+((?![$-])" + _BARE + rb"{3,}+)"
_SAME_COMMAND = rb"""[^\n;|&"\\]{0,200}?"""
_authorization = _group_of(
    rb"""(?x) (?i:authorization) %(quote)b?+ \]? %(space)b*+ (?:=>|[:=,]) %(space)b*+ %(opening)b?+
    (?P<scheme> [A-Za-z]{2,16}+ [0-9]? (?:[-_][A-Za-z0-9]{1,12}+){0,4}+ [ ]++ )?
    (?! [$%%] | [\w.]{1,80}+[(\[] | [0-9.eE+-]++[,}\]] | [a-z_]{1,20}+= | \w{1,20}+=[\w%%] )
    (?= [\w+/.~:-]{0,64}? (?: [0-9=] | (?(scheme)[a-z][A-Z]|(?!)) ) | [\w+/-]{20} )
    (?(scheme)|(?! [0-9.eE+-]++\s | [A-Za-z]++[0-9]?[ ] | [A-Z]++[0-9]?-[A-Z] ))
    ( %(bare)b{6,}+ )"""
    % {b"quote": _QUOTE, b"opening": _OPENING, b"space": _SPACE, b"bare": _BARE}
)
_PARAMETER = (
    rb"""(?:[^\r\n\\]|\\++["']){0,250}?[ ,](?i:response|(?:oauth_)?(?:signature|token)|mac|sig)="""
    + _OPENING
    + rb"?+([\w+/=%.-]{8,}+)"
)
_COOKIE = rb"[ ]?[\w.-]{1,60}+=(?:(" + _BARE + rb"{12,}+)|[\w.%\[\]-]{0,11}+)(;(?=[ ]?[\w.-]{1,60}=))?"


def _authorization_header(data: bytes, at: int) -> _Spans:
    """It holds one credential, or parameters of which some prove the sender."""
    spans = list(_authorization(data, at))
    while len(spans) < 3 and (found := _compiled(_PARAMETER).match(data, at)):
        spans.append(found.span(1))
        at = found.end()
    return spans


def _cookies(data: bytes, at: int) -> _Spans:
    spans = []
    found = _compiled(rb"(?i)cookie%b?+[: ][ ]?%b?+" % (_QUOTE, _OPENING)).match(data, at)
    while found and (found := _compiled(_COOKIE).match(data, found.end())):
        if found[1]:
            spans.append(found.span(1))
        if not found[2]:
            break
    return spans


_USER_AND_PASSWORD = rb"(?:=|%b,[ ]?|[ ]*+)%b?+[\w.@${}-]{0,100}+:(?![0-9]{1,5}\b|/)((?!\$)%b{3,}+)" % (
    _QUOTE,
    _OPENING,
    _BARE,
)


def _user(data: bytes, at: int) -> _Spans:
    """`--user name:password`, and `-u`. To a container's tools, the same options name a user and a group."""
    found = _compiled(rb"(?:(?:(?<=-)|(?<=--proxy))-user|(?<![\w-])-u)" + _USER_AND_PASSWORD).match(data, at)
    if not found or _is(rb"(?:root|users|staff|wheel|nogroup|nobody|www-data|node|app)$|%", found[1]):
        return ()
    return [found.span(1)]


# The programs to which -p is a password, and what stands between the two.
_SHORT_PASSWORDS = {
    rb"(?:mysql|mariadb)" + _SAME_COMMAND: rb"(?![0-9:]++\s)",
    rb"(?: login|mongo(?:sh|dump|restore)\b)" + _SAME_COMMAND: b" ",
    rb"sshpass": b" ?",
}


def _short_password(data: bytes, at: int) -> _Spans:
    before = data[max(at - 200, 0) : at]
    for program, between in _SHORT_PASSWORDS.items():
        if _has(program + b"$", before):
            return _group_of(b" -p" + between + _OPTION_VALUE)(data, at)
    return ()


_address = _group_of(
    rb"""(?x) ://[^\s:/"'\\\[;|]{0,100}+ :(?![0-9]{1,5}[?\#]|\$[{A-Z]|[{*])
                ( (?:[^\s/"'`\\\[;|$&<>]|\$(?!\()|&(?!&)){1,250} ) @
            | ://( (?=[A-Za-z]{0,64}[0-9]) [A-Za-z0-9]{20,200} ) @
            | ://(?: hooks\.slack\.com/[a-z]+ | discord(?:app)?\.com/api/webhooks )/( [\w/-]{24,} )
            | ://[\w.-]{1,100}\.windows\.net/[^\s"'\\]{0,200}?[?&]sig=( [\w%+/=]{16,} )"""
)

# Finding the places to look

_SEPARATORS_AS_COLON = bytes(ord(":") if byte in b"=\"'\\ \t>?" else byte for byte in range(256)).lower()

# A label is in lower case, with a colon for any separator. It is split at a rare byte, from which the
# search starts. Its function is given the place of the whole label.
_LABELS: dict[tuple[bytes, bytes], Callable[[bytes, int], _Spans]] = {
    (b"to", b"ken"): _assigned,
    (b"", b"key:"): _key,
    (b"", b"key-"): _key,
    (b"", b"key_"): _assigned,
    (b"coo", b"kie:"): _cookies,
    (b"se", b"cret"): _assigned,
    (b"", b"credential"): _assigned,
    (b"", b"pass"): _assigned,
    (b"", b"pwd:"): _assigned,
    (b"a", b"uth:"): _assigned,
    (b"a", b"uthorization:"): _authorization_header,
    (b"", b"bearer:"): _group_of(rb"(?i)bearer ++([\w+/=.~-]{16,})"),
    (b":", b"//"): _address,
    (b"", b"-user:"): _user,
    (b":", b"-u"): lambda data, at: _user(data, at + 1),
    (b":", b"-p"): _short_password,
}
_LABEL_BY_END = {end: (len(start), secrets_at) for (start, end), secrets_at in _LABELS.items()}
# Every other event has one of these fields, so the search itself passes over them.
_FALSE_LABELS = {b"key:": rb"(?<![,{]:key:)", b"ken": rb"(?!s)"}
_JSON_KEY = rb'(?<=[, ]")[^"]{0,200}+":'  # which follows a text that happens to end in a label
_LONG = 1000  # bytes


@functools.cache
def _label_searches(for_long_data: bool) -> list[re.Pattern[bytes]]:
    """One for each first byte is twice as quick over long data, and one for them all over short."""
    groups: dict[int, list[bytes]] = {}
    for start, end in _LABELS:
        groups.setdefault(end[0], []).append(b"%b(?<=%b)%b" % (end, start + end, _FALSE_LABELS.get(end, b"")))
    patterns = [b"(?:%b)" % b"|".join(group) for group in groups.values()]
    return [re.compile(pattern) for pattern in (patterns if for_long_data else [b"|".join(patterns)])]


def _labels(data: bytes, within: int | None = None) -> list[re.Match[bytes]]:
    text = data[:within].translate(_SEPARATORS_AS_COLON)
    labels: list[re.Match[bytes]] = []
    for search in _label_searches(len(text) > _LONG):
        if first := search.search(text):
            labels += search.finditer(text, first.start())
    return labels


def _labelled(data: bytes, within: int | None = None) -> list[tuple[int, int]]:
    spans: list[tuple[int, int]] = []
    if not (labels := _labels(data, within)):
        return spans
    start = end = 0
    for label in sorted(labels, key=re.Match.start):
        if start <= label.start() and label.end() < end:
            continue  # within the last secret
        before, secrets_at = _LABEL_BY_END[label[0]]
        if more := secrets_at(data, label.start() - before):
            spans += (span for span in more if not _compiled(_JSON_KEY).match(data, span[0]))
            start, end = more[0]
    return spans


def places_worth_a_look(data: bytes) -> list[tuple[int, Callable[[bytes, int], _Spans]]]:
    """Every secret begins at one of these, or has its label there. It takes only `KEY_START` bytes to tell.

    With each comes the function that finds the secrets at that place, given what follows too.
    """
    places: list[tuple[int, Callable[[bytes, int], _Spans]]] = [
        (at, _prefixed_key) for at in _key_places(data)
    ]
    for label in _labels(data):
        before, secrets_at = _LABEL_BY_END[label[0]]
        places.append((label.start() - before, secrets_at))
    return places


def has_secret_within(data: bytes, size: int) -> bool:
    """Whether a secret or its label begins in the first so many bytes. Quicker than masking them all."""
    return bool(_keys(data, size) or _labelled(data, size))


def mask_bytes(data: bytes, mark_words: bool = False) -> bytes:
    """The very same object, if it holds no secret.

    Give `mark_words` for data from which a request is yet to be read: `MASKED_WORDS` then makes it incomplete.
    """
    for _ in range(_MOST_PASSES):
        if not (spans := _keys(data) + _labelled(data)):
            break
        kept: list[bytes] = []
        end = 0
        for start, stop in sorted(spans):
            if start >= end:
                kept += (data[end:start], MASK)
            if mark_words and _has(_SHELL_SYNTAX, data[start:stop]):
                kept[-1] = MASKED_WORDS
            end = max(end, stop)
        data = b"".join((*kept, data[end:]))
    return data


def mask(text: str, mark_words: bool = False) -> str:
    """Without `mark_words` it also undoes that mark, so that two copies of a text compare equal."""
    masked = mask_bytes(text.encode(errors="replace"), mark_words)
    return (masked if mark_words else masked.replace(MASKED_WORDS, MASK)).decode(errors="replace")
