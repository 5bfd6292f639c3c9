#!/bin/sh
# Runs the published studies. The working directory must hold the files that docs/results.md lists.
# Each study directory is written to studies/, and its report and tables are copied to results/.
set -e

publish_study() {
    name=$1
    shift
    [ -d "studies/$name" ] || tsablate study "$@" "out=studies/$name"
    rm -rf "results/$name" && mkdir -p "results/$name"
    (cd "studies/$name" && cp -R report.md figures manifest.json ./*.csv "../../results/$name")
}

folds="split=walk_forward split.folds=2"
crypto="data.markets=crypto-1h.csv.gz $folds"
fx="data.markets=fx-1h.csv.gz $folds"
stocks="data.markets=stocks-1d.csv.gz $folds"
trees="weights={lstm:0,xgboost:0.6,lightgbm:0.4}"

publish_study smote_crypto experiment=smote $crypto seeds=3
publish_study post_crypto experiment=post $crypto seeds=1
publish_study post_fx experiment=post $fx seeds=1
publish_study post_stocks experiment=post $stocks seeds=1
publish_study post_nasdaq experiment=post
publish_study steps_crypto experiment=steps $crypto seeds=1
# These values of label.min_move make the pooled classes 3:1 and 10:1 on bars before April 2021.
publish_study imbalance_3_crypto experiment=imbalance_3 $crypto seeds=1 label.min_move=0.005
publish_study imbalance_10_crypto experiment=imbalance_10 $crypto seeds=1 label.min_move=0.014
publish_study trading_crypto experiment=trading $crypto seeds=3
publish_study pooling_crypto experiment=pooling $crypto seeds=5 "$trees"
