from app import answer


def test_it_knows_a_capital():
    assert "Paris" in answer("What is the capital of France?")
