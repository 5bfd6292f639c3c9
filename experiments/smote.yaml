# The effect of SMOTE alone. As the study's only comparison, it has the narrowest interval.
versions: [v2.3, v2.3_smote]
comparisons:
  - [v2.3_smote, v2.3]
primary_metric: accuracy
