"""What user.cpp does, in Python."""

import sys

import tenslet as tl

model = tl.Model.load(sys.argv[1])
inputs = {"x": tl.linspace(-1, 1, 3 * 48 * 192).reshape(1, 3, 48, 192)}


def score():
    return model.run(inputs)[model.output_names[0]][0, 0]


print(score().item())
optimizer = tl.optim.SGD(model.train().parameters(), lr=1e-4)
score().backward()
optimizer.step()
print(score().item())
