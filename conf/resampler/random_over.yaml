name: random_over
