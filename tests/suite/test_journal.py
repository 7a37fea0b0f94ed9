from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from equiv.suite.journal import Journal, Judgement
from equiv.verdict import Result, Verdict


def test_a_pair_is_judged_once_among_all_who_share_the_folder():
    asked = []

    def judge():
        asked.append(1)
        return [Judgement(Result(verdict=Verdict.DIFFERENT), finding="the finding")]

    with ThreadPoolExecutor(4) as threads:
        answers = list(threads.map(lambda _: Journal(Path.cwd()).once("pair", judge), range(8)))
    assert asked == [1]
    assert [answer[0].finding for answer in answers] == ["the finding"] * 8
