"""Spark ML's AUC for two models, after Spark's own join: spark_auc.py MASTER SCORES LABELS"""

import json
import sys

from pyspark.ml.evaluation import BinaryClassificationEvaluator
from pyspark.sql import SparkSession

master, scores, labels = sys.argv[1:]
builder = SparkSession.builder.master(master).config("spark.ui.enabled", "false").config("spark.log.level", "OFF")
with builder.config("spark.sql.shuffle.partitions", 8).getOrCreate() as spark:
    rows = spark.read.parquet(scores).join(spark.read.parquet(labels), "id").select("old", "new", "y").cache()
    evaluators = {name: BinaryClassificationEvaluator(rawPredictionCol=name, labelCol="y") for name in ("old", "new")}
    print(json.dumps({name: evaluator.evaluate(rows) for name, evaluator in evaluators.items()}))
