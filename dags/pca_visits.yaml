# The operator in Airflow's own YAML format, which needs Airflow 3.4 and its YAML importer turned on.
$schema: https://airflow.apache.org/schemas/dag/2026-10-30.json
dag_id: pca_visits
tags: [pca]
tasks:
  - id: reduce
    uses: pca_ops.PCAOperator
    with:
      source: {conn_id: warehouse, table: customer_features}
      target: {conn_id: warehouse, table: ml.visit_pcs}
      model: {conn_id: warehouse, name: visits}
      partition: {ds: {$template: "{{ dag_run.run_after | ds }}"}}
      keys: [customer_id]
      features: [visits_*]
      n_components: 2
