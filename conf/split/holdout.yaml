validation: 0.1
test: 0.2
folds: 1
