"""The guard on credentials, given a dictionary. No client is made, and nothing is sent."""

import itertools

import pytest

from gateway.errors import BackendError
from gateway.storage.s3.clients import check_environment

PAIRS = [
    ("AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_ROLE_ARN"),
    ("AWS_CONTAINER_CREDENTIALS_FULL_URI", "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"),
]
SINGLES = ["AWS_ACCESS_KEY_ID", "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI", "AWS_METADATA_ENDPOINT"]


@pytest.mark.parametrize(("name", "partner"), PAIRS)
def test_half_of_a_source_is_refused_and_the_other_half_is_named(name, partner):
    for variables in ({name: "x"}, {name: "x", partner: ""}):
        with pytest.raises(BackendError, match=f"{name} works only with {partner}"):
            check_environment(variables)


def test_only_a_complete_source_passes():
    names = [*itertools.chain(*PAIRS), *SINGLES, "AWS_CONTAINER_AUTHORIZATION_TOKEN"]
    for chosen in itertools.product([False, True], repeat=len(names)):
        variables = dict.fromkeys(itertools.compress(names, chosen), "x")
        if variables.keys() & SINGLES or any(variables.keys() >= set(pair) for pair in PAIRS):
            check_environment(variables)
        else:
            with pytest.raises(BackendError, match="needs credentials"):
                check_environment(variables)
