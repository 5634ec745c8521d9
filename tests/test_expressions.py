import pytest

from jaxnoise import expressions
from jaxnoise.errors import UserError

NAMES = {"pair": lambda size, rate, extra=0: (size, rate, extra), "one": lambda: 1}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("pair(0.4)", (10, 0.4, 0)),
        ("pair(rate=-1, extra={0: 1})", (10, -1, {0: 1})),
        ("pair(2, size=3)", (3, 2, 0)),
        (" 5*one() + one / 2", 5.5),
        ("statistics.mean([1, 3])", 2),
    ],
)
def test_values(text, expected):
    assert expressions.evaluate(text, NAMES, size=10) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("piar(1)", "Did you mean pair"),
        ("pair(", "Cannot read"),
        ("pair(speed=1)", "speed"),
        ("pair(1, 2, 3)", "too many"),
        ("no_such_package.loss()", "PYTHONPATH"),
        ("[x for x in (1,)]", "write calls"),
        ("'a' * 1000000000", "numbers and losses"),
        ("pair(" * 60 + ")" * 60, "nests deeper"),
        ("1+" * 60_000, "longer than"),
    ],
    ids=lambda value: value[:20],
)
def test_refusals(text, message):
    with pytest.raises(UserError, match=message):
        expressions.evaluate(text, NAMES, size=10)
