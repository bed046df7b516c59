import re

import jax
import numpy as np

import jaxsid
from jaxsid.core.tables import Table
from tests.analysis.models import first_order, first_order_record


def test_a_notebook_gets_text_on_the_left_and_numbers_on_the_right():
    html = Table(("name", "value"), [("<b>", 1.5)])._repr_html_()
    assert re.findall(r'(\w+)">([^<]*)</td>', html) == [("left", "&lt;b&gt;"), ("right", "1.5")]


def test_stacked_scores_fall_back_on_text():
    score = jaxsid.score(first_order(0.5), first_order_record(0.5, 50, 0))
    stack = jax.tree.map(lambda leaf: np.stack([leaf, leaf]), score)
    assert "<table>" in score._repr_html_() and stack._repr_html_() is None
