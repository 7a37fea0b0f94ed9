"""The parts that choose forms, and that tell them apart."""

from itertools import combinations

from equiv.fuzz.forms.condition import Judged, condition
from equiv.fuzz.forms.shapes import shapes_for
from equiv.fuzz.forms.traits import Facet, Trait

INTEGER, SIGNED = Trait(Facet.TYPE, "for integer types"), Trait(Facet.TYPE, "for signed types")
ALIKE, CONSTANT = Trait(Facet.RELATION, "a and b have one shape"), Trait(Facet.OPERAND, "b is a constant")


def forms(*traits, count=8, is_generic=True):
    return [Judged(frozenset(traits), is_generic)] * count


def test_one_operand_takes_each_way_of_being_1_equal_or_distinct():
    shapes = [shape for (shape,) in shapes_for(1)]
    assert len(set(shapes)) == len(shapes) == 1 + 2 + 5 + 15 + 52  # Bell numbers, with 1 as a class of its own
    assert {(2, 2), (2, 3), (1, 2), (2, 1), (1, 1)} == {shape for shape in shapes if len(shape) == 2}


def test_any_two_operands_meet_in_every_way():
    ways = list(shapes_for(4))
    for one, other in combinations(range(4), 2):
        assert len({(shapes[one], shapes[other]) for shapes in ways}) == 31 * 31


def test_a_condition_joins_what_is_needed_and_what_excuses():
    wrong = {"wrong values": forms(INTEGER, SIGNED) + forms(INTEGER)}
    right = forms(SIGNED) + forms(INTEGER, ALIKE)
    assert condition(wrong, right) == "wrong for integer types, unless a and b have one shape"


def test_a_form_that_is_right_by_accident_does_not_lengthen_it():
    right = forms(SIGNED) + forms(INTEGER, CONSTANT, is_generic=False)
    assert condition({"wrong values": forms(INTEGER)}, right) == "wrong for integer types"


def test_two_faults_get_a_condition_each():
    wrong = {"wrong values": forms(INTEGER), "a broken model": forms(CONSTANT)}
    expected = "wrong for integer types (wrong values); wrong if b is a constant (a broken model)"
    assert condition(wrong, forms()) == expected


def test_a_condition_that_does_not_separate_the_forms_says_so():
    found = condition({"wrong values": forms(INTEGER)}, forms(INTEGER, count=3) + forms())
    assert found == "wrong for integer types, though only in 8 of 11 such forms"
