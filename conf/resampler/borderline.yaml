name: borderline
k_neighbors: 5
