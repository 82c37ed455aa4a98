import pytest

from beam_ray.evaluation.judge import read_grade, read_winner


@pytest.mark.parametrize(
    ("reply", "grade"),
    [
        ("Grade: 7", 0.7),
        ("**Grade:** 8.5/10.", 0.85),
        ("Grade: 5/5", 1),
        ("Grade: 4 out of 5", 0.8),
        ("Grade: 85/100", 0.85),
        ("Grade: 90%", 0.9),
        ("It is at a grade 3 level of prose.\nGrade: 9", 0.9),
        ("Grade: 9\nIt is at a grade 3 level of prose.", 0.9),
        ("Grade: 85", None),
        ("Grade: 0/0", None),
        ("Very good.", None),
    ],
)
def test_a_grade_is_read_on_its_own_scale(reply, grade):
    assert read_grade(reply) == (grade and pytest.approx(grade))


@pytest.mark.parametrize(
    ("reply", "for_a"),
    [
        ("Winner: A", 1),
        ("winner: b.", 0),
        ("**Winner:** Reply B, for its sources", 0),
        ("Winner: a tie", 0.5),
        ("Winner: B\nWhy it is the winner: a clearer argument.", 0),
        ("Winner: B ... winner: a clearer", 0),
        ("Winner: B.\nWhat makes a winner? A clear argument.", 0),
        ("Winner: A at first sight, but winner: B in the end", None),
        ("Both have merit.", None),
    ],
)
def test_a_winner_is_not_read_out_of_prose(reply, for_a):
    assert read_winner(reply) == for_a
