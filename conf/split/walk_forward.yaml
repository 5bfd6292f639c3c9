validation: 0.1
test: 0.4
folds: 4
training: expanding
