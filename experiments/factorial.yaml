# A full factorial design of the post's four changes.
base: v2.1
factors:
  weights:
    old: {}
    new: {weights: {lstm: 0.20, xgboost: 0.45, lightgbm: 0.35}}
  regularisation:
    basic: {}
    strong: {lstm: {dropout: 0.4, l2: 0.01}}
  schedule:
    constant: {}
    cosine: {lstm: {schedule: cosine}}
  smote:
    "off": {}
    "on": {use_smote: true}
