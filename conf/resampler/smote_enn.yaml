name: smote_enn
k_neighbors: 5
