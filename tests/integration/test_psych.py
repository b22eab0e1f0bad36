"""The reader against Ruby's Psych, which is GitLab's parser, on generated merges and scalars."""

import json
import random
import subprocess

from matrix.check.readers.gitlab.merges import Merger, Remarks
from matrix.check.readers.gitlab.values import Items, Table, text_of
from matrix.text.source import Source
from matrix.text.yaml import parse_documents

PSYCH = """
def plain(value)
  case value
  when Hash then value.to_h { |key, member| [key.to_s, plain(member)] }
  when Array then value.map { |member| plain(member) }
  else value.to_s
  end
end
answers = JSON.parse(STDIN.read).map do |text|
  plain(YAML.safe_load(text, aliases: true, permitted_classes: [Symbol]))
rescue Psych::DisallowedClass
  "refused"
rescue ArgumentError
  nil
end
puts JSON.generate(answers)
"""
PIECES = (
    "0",
    "1",
    "7",
    "9",
    "00",
    "12",
    "59",
    "2024",
    "_",
    ",",
    ".",
    ":",
    "-",
    "+",
    "e",
    "e-",
    "E+",
    "0x",
    "0b",
    "f",
)
WORDS = (
    "yes",
    "No",
    "oN",
    "off",
    "y",
    "n",
    "null",
    "~",
    "True",
    ".inf",
    "-.INF",
    ".NaN",
    "2024-01-01",
    "2024-13-01",
    "2001-12-14 21:59:43",
    "1.0e+16",
    "0.00001",
    "!!str 010",
    "!other 010",
)


def ours(text):
    def plain(value):
        if isinstance(value, Table):
            return {key: plain(entry.value) for key, entry in value.entries.items()}
        return [*map(plain, value.values)] if isinstance(value, Items) else text_of(value)

    remarks = Remarks()
    value = Merger(remarks).convert(parse_documents(Source("ci.yml", text))[0])
    return "refused" if remarks.refused else plain(value)


def assert_agree(ruby, texts):
    command = [ruby, "-ryaml", "-rjson", "-e", PSYCH]
    answers = json.loads(subprocess.check_output(command, input=json.dumps(texts), text=True))
    # On a few, such as `0x_`, Psych itself fails.
    answered = [(text, answer) for text, answer in zip(texts, answers, strict=True) if answer]
    assert len(answered) > 0.95 * len(texts)
    assert [(text, answer) for text, answer in answered if ours(text) != answer] == []


def test_scalars(require):
    rng = random.Random(1)
    made = ["".join(rng.choices(PIECES, k=rng.randint(1, 6))) for _ in range(8000)]
    plain = [text for text in made if text[0] != "," and text[-1] != ":" and text != "-"]
    assert_agree(require("ruby"), [f"X: {text}\nY: '{text}'" for text in (*WORDS, *plain)])


def document(rng):
    def entry(anchors):
        alias = f"*{rng.choice(anchors)}" if anchors else "{}"
        several = ", ".join(f"*{name}" for name in rng.sample(anchors, min(len(anchors), 3)))
        merge = rng.choice(["<<", "<<", '"<<"'])
        return rng.choice(
            [
                f"{rng.choice('ABC')}: {rng.randrange(100)}",
                f"{rng.choice('ABC')}: {rng.randrange(100)}",
                f"{rng.choice('ABC')}: {alias}",
                f"{merge}: {alias}",
                f"{merge}: [{several}]",
                f"{merge}: {{{rng.choice('ABC')}: inline}}",
                f"{merge}: [{alias}, text]",
            ]
        )

    lines, anchors = [], []
    for index in range(rng.randint(2, 6)):
        name = rng.choice("abcd")
        usable = [anchor for anchor in anchors if anchor != name]
        lines.append(f"key{rng.randint(0, index)}: &{name}")
        lines += [f"  {entry(usable)}" for _ in range(rng.randint(1, 5))]
        anchors = [*usable, name]
    return "\n".join(lines)


def test_merges(require):
    rng = random.Random(2)
    assert_agree(require("ruby"), [document(rng) for _ in range(1000)])
