# Two arms: call a customer or not, where a call costs 2 and a fifth of them at most can get one.
data: s3://my-bucket/data/customers
out: s3://my-bucket/runs/binary
treatment: called
outcome: spend
maximize: true
feature: [tenure, age, region]
group: customer
cost: {"1": 2}
control:
  capacity: {"1": 0.2}
