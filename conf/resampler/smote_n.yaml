name: smote_n
k_neighbors: 5
