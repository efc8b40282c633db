# yaml-language-server: $schema=../../docs/job.schema.json
# From the project's folder, `pca-ops run dags/jobs/pca_pixels.yaml` runs this without Airflow.
dag:
  description: Handwritten digits, from Parquet to Parquet.
source: pca_ops/datasets/digits.parquet
target: pca-demo/pixel_scores.parquet
model: pca-demo/models/pixels
keys: [image_id, digit]
features: [pixel_*]
n_components: 16
