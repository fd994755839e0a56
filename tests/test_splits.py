import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mwrjax.classify.parts import make_parts
from mwrjax.config.loading import resolved
from mwrjax.data.sources import Source, window_source
from mwrjax.messages import UserError

WINDOW = 16


def recording(index, length, group="", split=""):
    samples = np.random.default_rng(index).normal(size=(1, length, 1))
    return Source(f"file{index}", samples, ["ab"[index % 2]], group=group, split=split)


def parts_of(sources, **data):
    return make_parts(
        sources,
        [],
        resolved("ms_informer:paper", {f"data.{key}": value for key, value in ({"window": WINDOW} | data).items()}),
    )


def samples_of(part):
    return (
        {
            (name, start + offset)
            for name, start in zip(part.source, part.start, strict=True)
            for offset in range(WINDOW)
        }
        if part
        else set()
    )


@given(
    lengths=st.lists(st.integers(WINDOW, 300), min_size=2, max_size=12),
    hop=st.integers(1, WINDOW),
    split=st.sampled_from(["auto", "group", "time"]),
    groups=st.integers(0, 4),
)
def test_no_sample_is_on_two_sides(lengths, hop, split, groups):
    sources = [
        recording(index, length, f"g{index // 2 % groups}" if groups else "") for index, length in enumerate(lengths)
    ]
    parts = parts_of(sources, hop=hop, split=split)
    sides = [samples_of(part) for part in (parts.train, parts.validation, parts.test)]
    assert sum(map(len, sides)) == len(set.union(*sides))
    assert {0, 1} <= set(parts.train.y)


def test_groups_stay_whole_and_time_blocks_keep_a_gap():
    parts = parts_of([recording(index, 100, f"g{index // 2}") for index in range(10)])
    assert (set(parts.test.source), set(parts.validation.source)) == ({"file8", "file9"}, {"file6", "file7"})
    parts = parts_of([recording(0, 1000), recording(1, 1000)], hop=1, validation_share=0.0)
    assert parts.test.start.min() - (parts.train.start.max() + WINDOW) == WINDOW


def test_the_papers_random_split_is_called_leaky():
    parts = parts_of([recording(0, 1000), recording(1, 1000)], hop=5, split="random")
    assert samples_of(parts.train) & samples_of(parts.test)
    assert "leaky" in parts.split


def test_the_first_k_labels_are_kept_and_validation_comes_out_of_them():
    source = window_source("windows", np.random.default_rng(0).normal(size=(100, WINDOW)), ["a", "b"] * 50)
    parts = parts_of([source], labels_per_class=5)
    assert parts.train.start[parts.train.y >= 0].tolist() == list(range(8))
    assert parts.validation.start.tolist() == [8, 9]
    assert parts_of([source], labels_per_class=1).validation is None


def test_a_split_column_is_obeyed_and_a_copy_on_both_sides_is_refused():
    sources = [recording(0, 64, split="train"), recording(1, 64, split="train"), recording(2, 32, split="test")]
    parts = parts_of(sources, validation_share=0.0)
    assert (len(parts.train.y), set(parts.test.source)) == (8, {"file2"})
    with pytest.raises(UserError, match="same samples"):
        parts_of([*sources, recording(0, 64, split="test")])
