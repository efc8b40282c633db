# yaml-language-server: $schema=../../docs/job.schema.json
dag:
  schedule: "@weekly"
source: {conn_id: warehouse, table: customer_features}
target: {conn_id: warehouse, table: ml.spending_pcs}
model: {conn_id: warehouse, name: spending}
keys: [customer_id]
features: [spend_*]
n_components: 0.9
scale: true
