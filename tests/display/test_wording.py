from irfront.display.wording import by_pattern


def test_a_pattern_hides_only_the_numbers_that_differ():
    names = [f"wav2vec2/layers.{k}/fc1" for k in (0, 1, 10)]
    assert by_pattern([*names, "head"], str) == [
        ("3 x wav2vec2/layers.*/fc1", names),
        ("head", ["head"]),
    ]
