import random
from decimal import Decimal

import pytest

from matrix.text import numbers
from matrix.text.numbers import Rate, as_slurm, as_words, divisors, parse_count, parse_minutes


@pytest.mark.parametrize(
    "text", ["65536", "65,536", "65_536", "65 536", " 65536 ", "64Ki", "6.5536e4"]
)
def test_a_count_as_people_type_it(text):
    assert parse_count(text) == 65536


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("64k", "may mean 65536 or 64000"),
        ("64.000", "may mean 64 or 64000"),
        ("65.536", "not a whole number"),
        ("0", "at least 1"),
        ("-8", "at least 1"),
        ("1,5", "decimals with a point"),
        ("many", "not a number"),
        ("٣", "not a number"),
        ("1e9999", "over the limit"),
        ("999999999999999989", "over the limit of 2,147,483,648"),
        ("9" * 5000, "over the limit of 40 characters"),
    ],
)
def test_a_count_that_is_refused(text, reason):
    with pytest.raises(ValueError, match=reason):
        parse_count(text)


def test_token_suffixes_are_decimal():
    assert parse_count("1.4T", most=10**18, si=True) == 1_400_000_000_000


def test_spellings_of_a_rate_are_equal_and_kept():
    spellings = ["6e-3", "6.0e-3", "0.006", "6E-03"]
    rates = [Rate.parse(text) for text in spellings]
    assert len(set(rates)) == 1
    assert [rate.text for rate in rates] == spellings


@pytest.mark.parametrize("text", ["0", "-1e-3", "nan", "inf", "0,006", "1,000", "1e-400"])
def test_a_rate_that_is_refused(text):
    with pytest.raises(ValueError, match=text):
        Rate.parse(text)


@pytest.mark.parametrize(
    ("rate", "times", "over", "root", "text", "rounded"),
    [
        ("6e-3", 1, 32, False, "1.875e-4", False),
        ("6e-3", 1, 512, False, "1.171875e-5", False),
        ("0.1", 8192, 256, False, "3.2", False),
        ("0.1", 1000, 1, False, "100", False),
        ("4e-4", 32, 8192, True, "2.5e-5", False),
        ("9e-3", 1, 9, True, "3e-3", False),
        ("4e-3", 1, 24, False, "1.66666666666667e-4", True),
        ("1e-3", 2, 1, True, "1.4142135623731e-3", True),
    ],
)
def test_scaling_is_exact_wherever_a_decimal_exists(rate, times, over, root, text, rounded):
    scaled = Rate.parse(rate).scaled(times, over, root=root)
    assert (scaled.text, scaled.rounded, scaled.value) == (text, rounded, Decimal(text))


def test_divisors_agree_with_trial_division():
    for number in (1, 2, 49, *random.Random(1).sample(range(1, 5000), 200)):
        assert divisors(number) == tuple(n for n in range(1, number + 1) if number % n == 0)


@pytest.mark.parametrize(
    "text", ["36h", "1d 12h", "1.5d", "2160m", "36 hours", "1-12:00:00", "36:00:00"]
)
def test_spellings(text):
    assert parse_minutes(text) == 2160


@pytest.mark.parametrize("text", ["", "90", "0h", "1:30", "soon", "1 month", "-4h"])
def test_ambiguous_or_empty_times_are_refused(text):
    with pytest.raises(ValueError, match="not a length of time"):
        parse_minutes(text)


def test_both_written_forms_read_back():
    for minutes in (1, 59, 60, 1441, 100_000):
        assert parse_minutes(as_words(minutes)) == parse_minutes(as_slurm(minutes)) == minutes


@pytest.mark.parametrize(
    ("function", "arguments", "text"),
    [
        (numbers.about, (1234.5,), "1,200"),
        (numbers.amount, (12345.6,), "12,346"),
        (numbers.amount, (0.053214,), "0.05321"),
        (numbers.amount, (999.7, 3), "1,000"),
        (numbers.compact, (999,), "1.0k"),
        (numbers.compact, (6_738_415_616, 3), "6.74B"),
        (numbers.likely_range, (1000, 0.25), "800-1.2k"),
        (numbers.exact_tokens, (1_500_000_000,), "1500M"),
        (numbers.exact_tokens, (64_000,), "64000"),
        (numbers.as_size, (0.125,), "128 MiB"),
    ],
)
def test_a_number_is_written_for_people(function, arguments, text):
    assert function(*arguments) == text
