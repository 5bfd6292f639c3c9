# Every resampler against none, on the same features. The minimum move makes "up" the rarer class.
label:
  min_move: 0.005
primary_metric: balanced_accuracy
define:
  none: {}
  smote: {use_smote: true, resampler: smote}
  borderline: {use_smote: true, resampler: borderline}
  adasyn: {use_smote: true, resampler: adasyn}
  smote_tomek: {use_smote: true, resampler: smote_tomek}
  smote_enn: {use_smote: true, resampler: smote_enn}
  random_over: {use_smote: true, resampler: random_over}
  random_under: {use_smote: true, resampler: random_under}
  mixed: {features: mixed}
  smote_nc: {features: mixed, use_smote: true, resampler: smote_nc}
  nominal: {features: nominal}
  smote_n: {features: nominal, use_smote: true, resampler: smote_n}
comparisons:
  - [smote, none]
  - [borderline, none]
  - [adasyn, none]
  - [smote_tomek, none]
  - [smote_enn, none]
  - [random_over, none]
  - [random_under, none]
  - [smote_nc, mixed]
  - [smote_n, nominal]
