name: smote_tomek
k_neighbors: 5
