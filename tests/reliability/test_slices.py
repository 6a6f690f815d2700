"""The first few seconds of `run.py mutations` and `run.py soak`."""

import re

import pytest

from tests.reliability.mutations import Campaign
from tests.reliability.mutators import MUTATORS
from tests.support import run_python


def test_a_mutated_file_is_refused_or_works():
    campaign = Campaign.of(MUTATORS, range(200))
    campaign.cases += [("forest", number) for number in range(200, 1000)]
    campaign.run()
    assert not campaign.failures
    for parser in MUTATORS:
        assert campaign.counts[parser, "refused"] > 10
        assert campaign.counts[parser, "accepted"] > 10


@pytest.mark.slow
def test_threads_forks_and_a_changing_file():
    printed = run_python(
        "from tests.reliability.soak import main; main()", "--seconds=3", "--busy=1"
    )
    assert re.search(r"[1-9][\d,]* fork", printed)
