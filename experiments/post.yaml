# The default study: the post's four versions, and two controls.
versions: [v2.1, v2.2, v2.2.1, v2.3, v2.3_smote, v2.3_prior]
comparisons:
  - [v2.3_smote, v2.3] # the effect of SMOTE alone
  - [v2.3_smote, v2.3_prior] # the effect of synthetic rows, beyond the prior shift
  - [v2.2, v2.1]
  - [v2.2.1, v2.2]
  - [v2.3, v2.2.1]
  - [v2.3, v2.1]
