"""Recognise credentials, so that no record, spec or message repeats one."""

from __future__ import annotations

import re
from functools import lru_cache

HIDDEN = "(hidden)"

# TOKENIZER and TRAIN_TOKENS are no credentials, nor are EOS_TOKEN and JSON_KEY.
_CREDENTIAL = re.compile(
    r"(^|_)(SECRETS?|PASSWORD|PASSWD|PASSPHRASE|CREDENTIALS?|APIKEY|WEBHOOK)(_|$)"
    r"|(^|_)(API|ACCESS|PRIVATE|AUTH|SSH|WANDB|LICENSE|ACCOUNT)_KEY(_|$)"
    r"|(?<!BOS)(?<!EOS)(?<!EOD)(?<!PAD)(?<!UNK)(?<!SEP)(?<!MASK)(?<!PER)(^|_)TOKEN$"
)
# Among variables, which are in capitals, any key but a data set's is one: OPENAI_KEY, DB_PASS.
_CREDENTIAL_VARIABLE = re.compile(
    r"(?!.*(JSON|TEXT|INPUT|OUTPUT|PROMPT|LABEL|ANSWER|DATA|CACHE|SORT|METRIC|FORWARD|BACKWARD)_)"
    r"\w*(_KEY|_PASS|_PWD|_PAT|_AUTH|PASSWORD|HFTOKEN|_TOKEN_(\d+|READ|WRITE))"
)
_NAMED_VALUE = re.compile(r"""(?<!\S)(--[\w.-]+\s+|[\w.-]+=)(?!-|"?\$)("[^"]*"|'[^']*'|\S+)""")
_USER_IN_URL = re.compile(r"(?<=://)[^/\s@]+(?=@)")


@lru_cache(maxsize=4096)  # the jobs of a matrix repeat a few names
def is_credential(name: str) -> bool:
    """Whether a variable or a flag is named like a password, a token or a key."""
    name = re.sub(r"[.-]", "_", name.strip("-= \t\n"))
    return bool(_CREDENTIAL.search(name.upper()) or _CREDENTIAL_VARIABLE.fullmatch(name))


def without_secrets(text: str) -> str:
    """Hide the credentials that were typed into a command or a value."""

    def hide(found: re.Match[str]) -> str:
        return found[1] + HIDDEN if is_credential(found[1]) else found[0]

    return _USER_IN_URL.sub(HIDDEN, _NAMED_VALUE.sub(hide, text))
