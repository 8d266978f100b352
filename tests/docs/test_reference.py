from tests.docs import reference


def test_the_reference_of_commands_is_current():
    assert reference.PAGE.read_text() == reference.page(), "run `make reference`"
