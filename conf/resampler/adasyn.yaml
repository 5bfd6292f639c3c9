name: adasyn
k_neighbors: 5
