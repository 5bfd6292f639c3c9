name: random_under
