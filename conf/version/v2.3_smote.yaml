# @package _global_
# A control: v2.3 with SMOTE and no other change.
defaults:
  - v2.3
  - _self_

use_smote: true
