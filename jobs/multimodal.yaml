# A table, notes and images together, with the encoders on GPUs.
data: s3://my-bucket/data/patients
out: s3://my-bucket/runs/multimodal
treatment: therapy
outcome: readmitted
maximize: false
feature: [age, weight]
text: note
image: scan
embedding:
  gpu: true
  gpu_share: 0.5
  max_actors: 8
  cache: s3://my-bucket/runs/cache
