name: smote_nc
k_neighbors: 5
