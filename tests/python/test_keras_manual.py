"""Runs every example of the manual's page on Keras."""

import re
from pathlib import Path

EXAMPLES = re.findall(r"```python\n(.*?)```", (Path(__file__).parents[2] / "docs/keras.md").read_text(), re.DOTALL)


def test_the_examples(script):
    check = "np.testing.assert_allclose(scores, model(x), atol=1e-4)"
    assert "Epoch 1/15" in script("\n".join([*EXAMPLES, check]))
