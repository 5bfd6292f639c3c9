name: smote
k_neighbors: 5
amount: null # rows to add, in percent of the minority class; null balances the classes
