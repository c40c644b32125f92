# A large search: 500 trials of 16 networks each, proposed by Optuna. The same job again resumes it.
data: s3://my-bucket/data/customers
out: s3://my-bucket/runs/search
treatment: plan
outcome: spend
maximize: true
feature: [tenure, age, region]
search:
  trials: 500
  stack: 16
  sampler: optuna
  generation: 32
  space: {depth: [2, 3, 4], width: [64, 128, 256], learning_rate: [0.001, 0.04]}
