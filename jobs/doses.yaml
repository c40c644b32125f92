# Several doses: two drugs together, against a measure that should be low.
data: s3://my-bucket/data/patients
out: s3://my-bucket/runs/doses
dose: {insulin: [0, 10, 20], metformin: [0, 500, 1000]}
outcome: hba1c
maximize: false
feature: [age, weight]
