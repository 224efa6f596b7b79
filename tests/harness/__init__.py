"""What the tests share: the program, Keras as its oracle, and what it means for the two to agree."""
