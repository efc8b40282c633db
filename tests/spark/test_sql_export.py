"""The export to SQL, run by Spark."""

import numpy as np
import pyarrow as pa

from tests.support.exports import assert_same_scores, random_case


def test_it_equals_transform(spark):
    for seed in range(100, 106):
        model, rows, output = random_case(seed)
        spark.createDataFrame(pa.Table.from_pandas(rows)).createOrReplaceTempView("exported")
        found = spark.sql(model.to_sql("exported", "spark", "id", output=output)).orderBy("id").collect()
        assert_same_scores(np.array(found, float)[:, 1:], model.transform(rows, output))
