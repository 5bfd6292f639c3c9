# The effect of lstm.labels_per_pass on v2.3's accuracy, with and without SMOTE.
define:
  k1: {lstm.labels_per_pass: 1}
  k4: {lstm.labels_per_pass: 4}
  k8: {lstm.labels_per_pass: 8}
  k16: {lstm.labels_per_pass: 16}
  k1_smote: {lstm.labels_per_pass: 1, use_smote: true}
  k4_smote: {lstm.labels_per_pass: 4, use_smote: true}
  k8_smote: {lstm.labels_per_pass: 8, use_smote: true}
  k16_smote: {lstm.labels_per_pass: 16, use_smote: true}
comparisons:
  - [k4, k1]
  - [k8, k1]
  - [k16, k1]
  - [k4_smote, k1_smote]
  - [k8_smote, k1_smote]
  - [k16_smote, k1_smote]
seeds: 1
