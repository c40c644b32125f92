# A corpus as vectors. Later fits with the same cache and model embed none of it again.
data: s3://my-bucket/data/patients
out: s3://my-bucket/runs/embed
command: embed
text: note
embedding:
  gpu: true
  max_actors: 8
  cache: s3://my-bucket/runs/cache
