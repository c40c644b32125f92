# Several arms, one of them open only to some, and tested on the latest rows.
data: s3://my-bucket/data/customers
out: s3://my-bucket/runs/arms
treatment: plan
outcome: spend
maximize: true
feature: [tenure, age, region]
time: day
control:
  eligible: ["premium: tenure >= 12"]
