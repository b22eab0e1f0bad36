import subprocess

import pytest

from matrix.text.problem import InputError
from tests.specs import HOSTILE, solved


def launch_with(command, args, **top):
    solution = solved({"args": args}, launch={"command": command}, **top)
    return solution.launch(solution[0])


@pytest.mark.parametrize(
    ("command", "args", "merged"),
    [
        ("t.py --seed 1", "--data /b", "t.py --seed 1 --data /b"),
        ("t.py --data /a --seed 1", "--data /b", "t.py --seed 1 --data /b"),
        ("t.py --data 0.7 /a 0.3 /c --fp16", "--data /b", "t.py --fp16 --data /b"),
        ("t.py --data=/a config.yaml", "--data /b", "t.py config.yaml --data /b"),
        ("t.py --data_path /a --data-path /c", "--data-path=/b", "t.py --data-path=/b"),
        ("t.py --data-path /a", "--data /b", "t.py --data-path /a --data /b"),
        ("t.py --shift -1 -v", "--shift -2", "t.py -v --shift -2"),
        ("t.py --fp16 config.yaml", "--fp16", "t.py --fp16 config.yaml --fp16"),
        ("t.py data.path=/a seed=1", "+data.path=/b", "t.py seed=1 +data.path=/b"),
        ("-m train -m fast", "-m slow", "-m train -m slow"),
        ('t.py --data "$A b" --note "--data x"', "--data $B", 't.py --note "--data x" --data $B'),
        ("t.py --a 1 # why\n  --data /a \\\n --b 2", "--data /b # c", "t.py --a 1 --b 2 --data /b"),
        (["t.py", "--data", "/a", "--note", "$x"], "--data /b", "t.py --note '$x' --data /b"),
        ("t.py --data /a", ["--data", "/b c"], "t.py --data '/b c'"),
    ],
)
def test_args_replace_the_same_flags_and_all_their_values(command, args, merged):
    assert launch_with(command, args).command == merged


def test_a_variable_that_holds_flags_is_no_value_of_the_flag_before_it():
    launch = launch_with("t.py --data /a $MORE", "--data /b", variables={"MORE": "--seed 1"})
    assert launch.command == "t.py $MORE --data /b"


def test_an_unknown_variable_after_a_replaced_flag_is_not_dropped_on_a_guess():
    with pytest.raises(InputError, match=r"\$MORE may or may not be a value"):
        launch_with("t.py --data /a $MORE", "--data /b")


def test_bash_gives_the_program_each_word_of_a_list_as_it_is():
    launch = launch_with(["printf", "%s\\0", "--note", HOSTILE], ["--data", HOSTILE])
    output = subprocess.run(["bash", "-c", launch.command], capture_output=True, check=True).stdout
    assert output.decode().split("\0")[:-1] == ["--note", HOSTILE, "--data", HOSTILE]


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("--data /b; reboot", "args must be one command"),
        ("--data '/b", "args ends inside a quote"),
        (["--data /b", "--seed 1"], "would be passed as one word"),
        (["--data /b", "--data /b"], "args lists --data /b twice"),
    ],
)
def test_bad_args_are_refused(args, message):
    with pytest.raises(InputError, match=message):
        launch_with("t.py", args)


def test_args_need_a_command():
    with pytest.raises(InputError, match=r"args needs launch\.command"):
        solved({"args": "--data /b"})
