"""Recognise the name of a credential."""

import re

_CREDENTIAL = re.compile(
    r"(^|_)(SECRETS?|PASSWORD|PASSWD|PASSPHRASE|CREDENTIALS?|APIKEY|WEBHOOK)(_|$)"
    r"|(^|_)(API|ACCESS|PRIVATE|AUTH|SSH|WANDB|LICENSE|ACCOUNT)_KEY(_|$)"
    r"|(?<!BOS)(?<!EOS)(?<!EOD)(?<!PAD)(?<!UNK)(?<!SEP)(?<!MASK)(?<!PER)(^|_)TOKEN$"
)


def is_credential(name: str) -> bool:
    return bool(_CREDENTIAL.search(re.sub(r"[.-]", "_", name.strip("-= \t\n")).upper()))
