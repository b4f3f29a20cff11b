"""Every check, with right answers that are written differently, and with plausible wrong ones."""

import pkgutil
from importlib import import_module

import pytest

import gpuprof_nb as gp
from gpuprof_nb import lessons
from gpuprof_nb.lessons import _checks

EXERCISES = [module.name for module in pkgutil.iter_modules(_checks.__path__) if module.name[0] != "_"]
pytestmark = [pytest.mark.usefixtures("any_opencl"), pytest.mark.alone]


def verdict_on(exercise, answer):
    return lessons.check(exercise, *(answer if isinstance(answer, tuple) else [answer]))


@pytest.mark.parametrize("exercise", EXERCISES)
def test_right_answers_pass(exercise):
    answers, last = import_module(f"tests.lessons.answers.{exercise}").RIGHT, gp.last()
    assert len(answers) >= 2
    verdicts = [verdict_on(exercise, answer) for answer in answers]
    assert [(number, verdict) for number, verdict in enumerate(verdicts) if not verdict] == []
    assert gp.last() is last


@pytest.mark.parametrize("exercise", EXERCISES)
def test_each_wrong_answers_hint_names_its_mistake(exercise):
    answers = import_module(f"tests.lessons.answers.{exercise}").WRONG
    assert len(dict(answers)) >= 3
    verdicts = [(words, verdict_on(exercise, answer)) for words, answer in answers]
    assert [(words, verdict) for words, verdict in verdicts if verdict or words not in repr(verdict)] == []
