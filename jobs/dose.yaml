# One dose: the price that earns the most, as price x bought.
data: s3://my-bucket/data/customers
out: s3://my-bucket/runs/dose
dose: {price: [2, 3, 4, 5]}
outcome: bought
maximize: true
multiplier: price
feature: [tenure, age, region]
